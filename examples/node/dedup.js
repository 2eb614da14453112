'use strict';
// Prints the lines that no worker has met. Any language with a Redis client can do the same.
// dht-sniffer is in examples/crawler.
//
//     seen serve filters/ &
//     dht-sniffer | node dedup.js redis://127.0.0.1:6390 crawl
const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { createClient } = require('redis');

// After an error the add is sent again, and an item that was new is then still answered with 1.
async function isNew(client, key, item) {
    const deadline = Date.now() + 120_000;
    for (;;) {
        try {
            return await client.sendCommand(['BF.ADD', key, item]) === 1;
        } catch (error) {
            if (Date.now() > deadline) {
                throw error;
            }
            console.error(error.message);
            await sleep(1000);
        }
    }
}

async function main(url, key) {
    const client = createClient({ url });
    await client.connect();
    client.on('error', (error) => console.error(error.message)); // it reconnects by itself
    for await (const line of readline.createInterface({ input: process.stdin })) {
        if (await isNew(client, key, line)) {
            console.log(line);
        }
    }
    await client.quit();
}

main(...process.argv.slice(2));
