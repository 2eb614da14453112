'use strict';
// Prints the lines that no worker has met. Any language with a Redis client can do the same.
//
//     seen serve filters/ &
//     dht-sniffer | node dedup.js redis://127.0.0.1:6390 crawl
const readline = require('node:readline');
const { createClient } = require('redis');

async function main(url, key) {
    const client = createClient({ url });
    await client.connect();
    for await (const line of readline.createInterface({ input: process.stdin })) {
        if (await client.sendCommand(['BF.ADD', key, line]) === 1) { // a failure throws
            console.log(line);
        }
    }
    await client.quit();
}

main(...process.argv.slice(2));
