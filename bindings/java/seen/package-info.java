/**
 * A Bloom filter that many machines share through Redis, or processes through a file. Start with
 * {@link seen.Filter}.
 */
package seen;
