// node bullmq.js FOLDER PORT: answers seen.c's requests `offer` and `work` with the BullMQ that is
// installed in FOLDER. A batch is one addBulk, or a worker's concurrency.
'use strict';
const assert = require('assert');
const readline = require('readline');

const [folder, port] = process.argv.slice(2);
const {Queue, Worker} = require(require.resolve('bullmq', {paths: [folder]}));
const connection = {host: '127.0.0.1', port: Number(port)};
const queue = new Queue('bench', {connection});

// The job's id makes it one entry for each item. BullMQ refuses an id that is a number.
function jobFor(number) {
  const key = 'f' + number.toString(16).padStart(39, '0');
  return {name: 'j', data: key + ' 203.0.113.200:51413',
          opts: {jobId: key, attempts: 5, removeOnComplete: true}};
}

async function offer(jobs, batch) {
  const start = process.hrtime.bigint();
  for (let at = 0; at < jobs.length; at += batch) {
    const {name, data, opts} = jobs[at];
    await (batch === 1 ? queue.add(name, data, opts) : queue.addBulk(jobs.slice(at, at + batch)));
  }
  const elapsed = process.hrtime.bigint() - start;
  assert.equal(await queue.getWaitingCount(), jobs.length);
  return elapsed;
}

async function work(jobs, batch) {
  const left = new Set(jobs.map(job => job.data));
  const worker = new Worker('bench', async () => {},
                            {connection, concurrency: batch, autorun: false});
  await worker.waitUntilReady();
  const start = process.hrtime.bigint();
  await new Promise((resolve, reject) => {
    worker.on('completed', job => {
      if (!left.delete(job.data)) reject(new Error('a job came twice, or was never offered'));
      if (left.size === 0) resolve();
    });
    worker.on('error', reject);
    worker.run().catch(reject);
  });
  const elapsed = process.hrtime.bigint() - start;
  await worker.close();
  assert.equal(await queue.getJobCountByTypes('waiting', 'active', 'completed', 'failed'), 0);
  return elapsed;
}

async function main() {
  for await (const request of readline.createInterface({input: process.stdin})) {
    const [verb, ...numbers] = request.split(' ');
    const [first, count, batch] = numbers.map(Number);
    const jobs = Array.from({length: count}, (_, i) => jobFor(first + i));
    console.log(String(await {offer, work}[verb](jobs, batch)));
  }
  await queue.close();
}

main();
