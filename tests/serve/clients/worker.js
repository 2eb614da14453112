// node-redis at its defaults. test_current_clients.py describes what a worker does.
const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { createClient } = require('redis');

async function persist(request) {
    for (;;) {
        try {
            return await request();
        } catch (error) {
            console.log('error', error.message);
            await sleep(100);
        }
    }
}

async function add(client, key, mode, items) {
    switch (mode) {
    case 'add':
        return [await persist(() => client.bf.add(key, items[0]))];
    case 'madd':
        return persist(() => client.bf.mAdd(key, items));
    case 'pipeline': // requests that are made in one tick are sent together
        return (await Promise.all(
            items.map((item) => persist(() => client.bf.mAdd(key, [item]))))).flat();
    default:
        return (await persist(() => items.reduce(
            (multi, item) => multi.bf.mAdd(key, [item]), client.multi()).exec())).flat();
    }
}

async function main(port, key, mode) {
    const client = createClient({ url: `redis://127.0.0.1:${port}` });
    client.on('error', () => {}); // without a listener, a broken connection ends the process
    await client.connect();
    for await (const line of readline.createInterface({ input: process.stdin })) {
        const items = line.split(' ');
        const answers = await add(client, key, mode, items);
        console.log('won', ...items.filter((_, index) => answers[index]));
    }
    await client.close();
}

main(...process.argv.slice(2));
