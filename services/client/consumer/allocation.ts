import { crc32 } from 'node:zlib';

/** A score and the index of its queue-and-member pair share one double, so that a typed array can sort them. */
const SCORE_BITS = 24;
const PAIRS = 2 ** (53 - SCORE_BITS);

/** CRC-32 is linear, so it is stirred before it may stand for chance. */
function score(queueHash: number, memberHash: number): number {
  let mixed = (Math.imul(queueHash, 0x9e3779b1) + memberHash) | 0;
  mixed = Math.imul(mixed ^ (mixed >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) >>> (32 - SCORE_BITS);
}

/**
 * Gives each queue to one member, by rendezvous hashing with bounded load: pairs of a queue and a member are taken in
 * the order of their hash, while the queue is free and the member has room. Shares differ by one at most, few queues
 * move when a member comes or goes, and the order of the arguments does not matter.
 *
 * Members of different versions share a group during a deploy, so the result must never change.
 */
export function allocate(queueNames: readonly string[], memberIds: readonly string[]): Map<string, string> {
  const [queues, members] = [queueNames.toSorted(), memberIds.toSorted()];
  const memberHashes = members.map((member) => crc32(member));
  const pairs = new Float64Array(queues.length * members.length);
  let index = 0;
  for (const queueHash of queues.map((queue) => crc32(queue))) {
    for (const memberHash of memberHashes) pairs[index] = score(queueHash, memberHash) * PAIRS + index++;
  }

  const owners = new Map<string, string>();
  const loads = members.map(() => 0);
  const evenShare = Math.floor(queues.length / members.length);
  let spareQueues = queues.length % members.length;
  for (const packed of pairs.sort()) {
    const pair = packed % PAIRS;
    const [queue, member] = [queues[Math.floor(pair / members.length)]!, pair % members.length];
    const load = loads[member]!;
    if (load > evenShare || (load === evenShare && spareQueues === 0) || owners.has(queue)) continue;
    if (load === evenShare) spareQueues--;
    loads[member] = load + 1;
    if (owners.set(queue, members[member]!).size === queues.length) break;
  }
  return owners;
}
