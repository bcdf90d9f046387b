import { MIB } from '../../../services/protocol/limits';
import { growthPercent } from '../../../services/runtime/heap-headroom';

test('a small heap may grow by 64 MiB but at most fourfold, and a large one by half', () => {
  expect([8, 32, 64, 128, 1024].map((mebibytes) => growthPercent(mebibytes * MIB))).toEqual([300, 200, 100, 50, 50]);
});
