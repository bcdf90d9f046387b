import { MIB } from '../../../services/protocol/limits';
import { growthPercent } from '../../../services/runtime/heap-headroom';

test('a small heap may grow by 64 MiB, and a large one by half', () => {
  expect([16, 64, 128, 1024].map((mebibytes) => growthPercent(mebibytes * MIB))).toEqual([400, 100, 50, 50]);
});
