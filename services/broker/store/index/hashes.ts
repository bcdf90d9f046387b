// These hashes are stored in the log, so they can never change: 32-bit FNV-1a over UTF-16 code units, after one
// character that keeps ids, keys and tags apart.

const FNV_BASIS = 0x811c9dc5;
const FNV_PRIME = 0x01000193;

function hasher(kind: string): (text: string) => number {
  const start = Math.imul(FNV_BASIS ^ kind.charCodeAt(0), FNV_PRIME);
  return (text) => {
    let hash = start;
    for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), FNV_PRIME);
    return hash >>> 0;
  };
}

export const hashOfId = hasher('i');
export const hashOfKey = hasher('k');
export const hashOfTag = hasher('t');
