import * as fc from 'fast-check';
import { Locked, type LockService } from 'nestjs-locked';
import { keys, startApp, usageError } from '../decorator/apps.js';

let locks: LockService;
beforeEach(async () => ({ locks } = await startApp()));

/** A method `Orders.pay(id, order)` under `template`, which resolves with the keys it holds. */
function lockedBy(template: unknown) {
  class Orders {
    @Locked(template as string)
    async pay(id?: unknown, order?: unknown) {
      void [id, order];
      return keys();
    }
  }
  const orders = locks.bind(new Orders());
  return orders.pay.bind(orders);
}

describe('a template', () => {
  it.each([
    ['nightly', 'nightly'],
    ['order:<id>', 'order:7'],
    ['<id><id>', '77'],
    ['order:<0>:pay', 'order:7:pay'],
    ['<order.customer.id>/<1.customer.id>', 'c/c'],
    ['sku:<order.items.1.sku>', 'sku:b'],
    ['<order.headers.x-tenant>', 'acme'],
    ['<order.größe>', 'L'],
    ['{<id>} $& ${id} "\\', '{7} $& ${id} "\\'],
  ])('%s gives %s', async (template, key) => {
    const order = { customer: { id: 'c' }, items: [{}, { sku: 'b' }], headers: { 'x-tenant': 'acme' }, größe: 'L' };
    expect(await lockedBy(template)(7, order)).toEqual([key]);
  });

  it('in an array gives one key each, without repeats', async () => {
    const pay = lockedBy(['n:<id>', 'n:<order>']);
    expect(await pay('b', 'a')).toEqual(['n:a', 'n:b']);
    expect(await pay('a', 'a')).toEqual(['n:a']);
  });

  it('keeps any text as text, in itself and in its values', async () => {
    const text = (unit: fc.Arbitrary<string>) => fc.string({ unit, minLength: 1, maxLength: 12 });
    const character = fc.oneof(
      fc.string({ unit: 'grapheme', minLength: 1, maxLength: 1 }),
      fc.constantFrom('<order>', '<0>', '$&', '$1', '${id}', '\\', '\n', '`', '*', '{', '}'),
    );
    const literal = text(character.filter((part) => !/[<>]/.test(part)));
    await fc.assert(
      fc.asyncProperty(literal, text(character), literal, text(character), async (a, id, b, order) => {
        expect(await lockedBy(`${a}<id>${b}<order>`)(id, order)).toEqual([a + id + b + order]);
      }),
      { seed: 1 },
    );
  });

  it.each([
    ['order:<idd>', /<idd> names no parameter; the method has \(id, order\)/],
    ['order:<customer.id>', /<customer\.id> names no parameter/],
    ['order:<this.id>', /<this\.id> names no parameter/],
    ['order:<constructor>', /<constructor> names no parameter/],
    ['order:<01>', /<01> names no parameter/],
    ['order:<-1>', /<-1> names no parameter/],
    ['order:<id', /unmatched < or >/],
    ['a->b', /unmatched < or >/],
    ['<<id>>', /unmatched < or >/],
    ['<>', /malformed placeholder/],
    ['< id >', /malformed placeholder/],
    ['<order.>', /malformed placeholder/],
    ['<order?.id>', /malformed placeholder/],
    ['<order.items[0]>', /malformed placeholder/],
    ['order:{id}', /Write <id>/],
    ['order:${order.id}', /Write <order\.id>/],
    ['', /is empty/],
    [['ok:<id>', 'bad:<nope>'], /<nope> names no parameter/],
    [[], /non-empty array/],
    [['a', 1], /must be a key template/],
    [undefined, /must be a key template/],
    [{ key: 'a' }, /must be a key template/],
  ])('%j fails when the class is defined', async (template, problem) => {
    const message = await usageError(() => lockedBy(template));
    expect(message).toMatch(/^@Locked on Orders\.pay: /);
    expect(message).toMatch(problem);
  });
});

describe('a value', () => {
  class ObjectId {
    constructor(private readonly hex: unknown) {}
    toString() {
      return this.hex;
    }
  }
  class OrderId extends ObjectId {}
  class Dto {
    password = 'hunter2';
  }

  it.each([
    [0, '0'],
    [-0, '0'],
    [-1.5, '-1.5'],
    [2n ** 64n, '18446744073709551616'],
    [false, 'false'],
    [' ', ' '],
    ['[object Object]', '[object Object]'],
    [new Date(0), '1970-01-01T00:00:00.000Z'],
    [new ObjectId('65f1'), '65f1'],
    [new OrderId('65f2'), '65f2'],
    [new URL('https://example.com/a'), 'https://example.com/a'],
  ])('%p is the text %p', async (value, text) => {
    expect(await lockedBy('k:<id>')(value)).toEqual([`k:${text}`]);
  });

  it.each([
    ['undefined', undefined, 'is undefined'],
    ['null', null, 'is null'],
    ['an empty string', '', 'is an empty string'],
    ['NaN', NaN, 'is NaN'],
    ['Infinity', Infinity, 'is Infinity'],
    ['a symbol', Symbol('id'), 'is a symbol'],
    ['a function', () => 1, 'is a function'],
    ['an array', ['1'], 'is an array'],
    ['a Buffer', Buffer.from('1'), 'is binary data'],
    ['an invalid date', new Date(NaN), 'is an invalid Date'],
    ['a plain object', { password: 'hunter2' }, 'is an object'],
    ['a plain object with toString', { toString: () => '1' }, 'is an object'],
    ['an object without a prototype', Object.create(null), 'is an object'],
    ['an instance without toString', new Dto(), 'is an object'],
    ['a promise', Promise.resolve('1'), 'is an object'],
    ['a Map', new Map(), 'is an object'],
    ['an error', new Error('1'), 'is an object'],
    ['a boxed NaN', Object(NaN), 'is an object'],
    ['an id with empty text', new ObjectId(''), 'is an object'],
    ['an id with no text', new ObjectId(undefined), 'is an object'],
    ['an entity that prints its fields', new ObjectId("{\n  _id: 1, password: 'hunter2' }"), 'is an object'],
  ])('that is %s rejects the call', async (_, value, problem) => {
    const call = lockedBy('k:<id>')(value);
    const message = await usageError(() => call);
    expect(message).toContain(`@Locked on Orders.pay: the placeholder <id> ${problem}`);
    expect(message).not.toContain('hunter2');
  });

  it.each([undefined, null, {}, { customer: null }])('missing from %j rejects the call', async (order) => {
    const pay = lockedBy('k:<order.customer.id>');
    expect(await usageError(() => pay(1, order))).toContain('<order.customer.id> is undefined');
  });

  it('may fill a key to 1,024 bytes, and no further', async () => {
    const pay = lockedBy('<id>');
    expect(await pay('é'.repeat(512))).toHaveLength(1);
    expect(await usageError(() => pay('é'.repeat(513)))).toMatch(/Orders\.pay.*1,?024/);
  });
});

describe('a key function', () => {
  it('gets the instance and the arguments', async () => {
    class Stock {
      readonly region = 'eu';

      @Locked(function (this: Stock, skus: string[]) {
        return skus.map((sku) => `stock:${this.region}:${sku}`);
      })
      async reserve(_skus: string[]) {
        return keys();
      }
    }
    const stock = locks.bind(new Stock());
    expect(await stock.reserve(['b', '<0>'])).toEqual(['stock:eu:<0>', 'stock:eu:b']);
  });

  it('rejects the call with what it throws', async () => {
    const error = new Error('no tenant');
    const pay = lockedBy(() => {
      throw error;
    });
    await expect(pay()).rejects.toBe(error);
  });

  it.each([
    ['nothing', undefined],
    ['an empty string', ''],
    ['a number', 1],
    ['no keys', []],
    ['a hole', ['a', undefined]],
    ['a promise', Promise.resolve('a')],
    ['1,001 keys', Array.from({ length: 1001 }, (_, index) => `k${index}`)],
  ])('that returns %s rejects the call', async (_, result) => {
    expect(await usageError(lockedBy(() => result))).toContain('Orders.pay');
  });
});
