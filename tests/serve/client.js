// Drives the server at the port given with node-redis, and prints the replies as JSON.
const { createClient } = require('redis');

async function main(port, key) {
    const client = createClient({ url: `redis://:secret@127.0.0.1:${port}`, name: 'worker' });
    await client.connect();
    const replies = {
        reserve: await client.bf.reserve(key, 1e-6, 5000),
        again: await client.bf.reserve(key, 1e-6, 5000).catch((error) => error.message),
        add: await Promise.all(['a', 'a', 'é'].map((item) => client.bf.add(key, item))),
        mAdd: await client.bf.mAdd(key, ['é', 'b']),
        insert: await client.bf.insert(key, ['b', 'c'], { NOCREATE: true }),
        exists: await client.bf.exists(key, 'c'),
        mExists: await client.bf.mExists(key, ['a', 'z']),
        multi: await client.multi().bf.add(key, 'd').bf.exists(key, 'd').exec(),
        info: await client.bf.info(key),
    };
    await client.quit();
    console.log(JSON.stringify(replies));
}

main(...process.argv.slice(2));
