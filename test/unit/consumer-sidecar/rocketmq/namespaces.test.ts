import fc from 'fast-check';
import { qualifiedName } from '../../../../services/consumer-sidecar/rocketmq/namespaces';

const qualify = (header: string | undefined, name: string, resourceNamespace = '') =>
  qualifiedName({ header: () => header }, { name, resourceNamespace });

test('a namespace is a prefix, whether the header or the resource gives it', () => {
  expect(qualify(undefined, 'orders')).toBe('orders');
  expect(qualify('', 'orders')).toBe('orders');
  expect(qualify('shop', 'orders')).toBe('shop.orders');
  expect(qualify(undefined, 'orders', 'shop')).toBe('shop.orders');
});

test("dead letters are those of the namespace's own group", () => {
  expect(qualify('shop', '%DLQ%billing')).toBe('%DLQ%shop.billing');
});

test.each(['a.b', '%DLQ%a', 'a b'])('the namespace %j is refused', (namespace) => {
  expect(() => qualify(namespace, 'orders')).toThrow('not a valid namespace');
});

test('two namespaces never arrive at one name', () => {
  const [namespace, name] = [fc.stringMatching(/^[ab]{1,2}$/), fc.stringMatching(/^(%DLQ%)?[ab.]{1,3}$/)];
  const property = fc.property(namespace, name, namespace, name, (first, one, second, other) => {
    expect(qualify(first, one) === qualify(second, other)).toBe(first === second && one === other);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
