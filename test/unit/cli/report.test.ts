import { table } from '../../../services/cli/report';

test('a table lines up wide characters and numbers, keeps a row on one line, and tells unknown from 0', () => {
  const rows = [
    ['订单', 1234],
    ['a\nb', 0],
    ['', null],
  ];
  const columns = ['NAME', 'LAG'].map((title, index) => ({ title, cell: (row) => row[index] }));
  expect(table(rows, columns).split('\n')).toEqual([
    'NAME      LAG',
    '订单    1,234',
    'a\\nb        0',
    '-     unknown',
  ]);
});
