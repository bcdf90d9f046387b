import { Readable } from 'node:stream';
import { confirm } from '../../../services/cli/confirm';

afterEach(() => jest.restoreAllMocks());

function answering(typed: string, isTTY = true) {
  jest.spyOn(process, 'stdin', 'get').mockReturnValue(Object.assign(Readable.from([typed]), { isTTY }) as never);
  jest.spyOn(process.stderr, 'write').mockReturnValue(true);
  return confirm({}, 'Topic orders will be deleted.');
}

test.each(['y\n', ' YES \r\n'])('%j goes ahead', (typed) => expect(answering(typed)).resolves.toBeUndefined());

test.each(['\n', 'n\n', 'yes please wait\n', ''])('%j cancels', (typed) =>
  expect(answering(typed)).rejects.toThrow('Cancelled'),
);

test('a yes that is piped in is not taken for agreement', () =>
  expect(answering('y\n', false)).rejects.toThrow('--force'));
