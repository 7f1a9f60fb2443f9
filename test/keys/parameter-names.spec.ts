import { Locked, type LockService } from 'nestjs-locked';
import ts from 'typescript';
import { keys, startApp, usageError } from '../decorator/apps.js';
import { Transactional } from '@nestjs-cls/transactional';
import { compilers, evaluate, tsc, withEsbuild } from './compilers.js';

let locks: LockService;
beforeEach(async () => ({ locks } = await startApp()));

const Wrapped: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
  const method = descriptor.value;
  descriptor.value = function (...args: unknown[]) {
    return method.apply(this, args);
  };
};
const Proxied: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
  descriptor.value = new Proxy(descriptor.value, {});
};
const scope = { Locked, Wrapped, Proxied, keys, Noop: () => {}, SYMBOL: Symbol.for('pay') };

function instantiate(script: string) {
  const Orders = evaluate(script, scope, 'Orders');
  locks.bind(Orders);
  return locks.bind(new Orders());
}

const SOURCE = `
  const Audited = (Parent: any) => {
    class Mixin extends Parent {
      @Locked('<id>') async mixedIn(other: string, id: string) { return keys(); }
    }
    return Mixin;
  };
  class Base {
    @Locked('<id>') async inherited(other: string, id: string) { return keys(); }
    @Locked('base:<id>') async overridden(other: string, id: string) { return keys(); }
  }
  @Noop
  class Orders extends Audited(Base) {
    #secret = /[)}]/;
    text = 'async plain(id, other) {}';
    static self = Orders;
    static toString() { return 'not the source'; }
    static get plain() { return 1; }

    // async plain(id, other) {}
    @Locked('<id>') async plain(this: Orders, /* id, */ @Noop other: string /* ) */, id?: string,) {
      return this.#secret && keys();
    }
    @Locked('<id>') @Wrapped async wrapped(other: string, id: string) { return keys(); }
    @Locked('<id>') @Proxied async proxied(other: string, id: string) { return keys(); }
    @Locked('<id>') @Locked('<other>') async stacked(other: string, id: string) { return keys(); }
    @Locked('<id>') async trickyDefault(other = (a: any, id: any) => ({ a, b: ')' }), id: string) { return keys(); }
    @Locked('<id>') async beforeRest(other: string, id: string, ...more: string[]) { return keys(); }
    @Locked('<1>') async rest(...args: string[]) { return keys(); }
    @Locked('<id>') @Wrapped async 'quoted name'(other: string, id: string) { return keys(); }
    @Locked('<id>') @Wrapped async 404(other: string, id: string) { return keys(); }
    @Locked('<id>') async [SYMBOL](other: string, id: string) { return super.constructor && this.#secret && keys(); }
    @Locked('<id>') async async(other: string, id: string) { return keys(); }
    @Locked('<id>') get<T>(other: T, id: string) { return Promise.resolve(keys()); }

    overloaded(id: string): Promise<string[]>;
    overloaded(id: number, other: string): Promise<string[]>;
    @Locked('<id>') async overloaded(other: unknown, id?: string) { return keys(); }

    @Locked('<id>') @Wrapped async twin(other: string, id: string) { return keys(); }
    @Locked('<id>') @Wrapped static async twin(id: string, other: string) { return keys(); }
    @Locked('own:<id>') async overridden(id: string, other: string) {
      return [keys(), await super.overridden(id, other)];
    }

    @Locked('<id>:<sku>:<user.name>:<second>')
    async destructured({ id, 'item-code': sku, meta: { user } }: any, [, second]: string[]) { return keys(); }
    @Locked('<region>:<shard>:<draft>:<page>:<0>')
    async defaults(region = 'eu', shard = -1, { draft = false, page = \`p\` } = {}) { return keys(); }
    @Locked('<id>') async computedDefault(other: string, id = other + '!') { return keys(); }
    @Locked('<id>') async objectDefault({ id = 'inner' } = { id: 'outer' }) { return keys(); }
    @Locked('<first>') async iterated([first = 'none']: Iterable<string>) { return keys(); }
  }`;

describe.each(Object.keys(compilers))('compiled by %s, a placeholder', (compiler) => {
  let orders: ReturnType<typeof instantiate>;
  beforeEach(async () => (orders = instantiate(await compilers[compiler](SOURCE))));

  it('finds its parameter however the method is written', async () => {
    const methods = [
      ...['plain', 'wrapped', 'proxied', 'trickyDefault', 'beforeRest', 'rest', 'quoted name', 404, scope.SYMBOL],
      ...['async', 'get', 'overloaded', 'twin', 'inherited', 'mixedIn'],
    ];
    for (const method of methods) expect([method, await orders[method]('a', 'b')]).toEqual([method, ['b']]);
  });

  it('tells a method from its static twin, from the one it overrides and from a second lock', async () => {
    expect(await orders.constructor.twin('a', 'b')).toEqual(['a']);
    expect(await orders.overridden('a', 'b')).toEqual([['own:a'], ['base:b']]);
    expect(await orders.stacked('a', 'b')).toEqual(['a']);
  });

  it('follows destructuring', async () => {
    const order = { id: 1, sku: 'wrong', 'item-code': 'x', meta: { user: { name: 'ann' } } };
    expect(await orders.destructured(order, ['a', 'b'])).toEqual(['1:x:ann:b']);
  });

  it('takes a literal default where the body does', async () => {
    expect(await orders.defaults()).toEqual(['eu:-1:false:p:eu']);
    expect(await orders.defaults('us', 0, { draft: true })).toEqual(['us:0:true:p:us']);
    expect(await orders.objectDefault({})).toEqual(['inner']);
    expect(await usageError(() => orders.defaults(null))).toContain('<region> is null');
  });

  it('refuses a value that only the body can know', async () => {
    expect(await usageError(() => orders.computedDefault('a'))).toContain('only if it is a literal');
    expect(await usageError(() => orders.objectDefault())).toContain('<id>');
    expect(await usageError(() => orders.iterated(new Set(['a'])))).toContain('<first>');
  });
});

describe('a name that cannot be resolved fails when the class is defined', () => {
  const define = (member: string) => `class Orders { ${member} { return keys(); } }`;

  it.each([
    [`@Locked('<id>') async pay({ id: orderId })`, 'the method has (orderId)'],
    [`@Locked('<id>') async pay(dto: { id: string })`, 'the method has (dto)'],
    [`@Locked('<ids.0>') async pay(...ids)`, 'rest parameter'],
    [`@Locked('<others.id>') async pay({ id, ...others })`, 'rest parameter'],
    [`@Locked('<id>') async pay({ [SYMBOL]: id })`, 'computed binding'],
    [`@Locked('<id>') @Wrapped async [SYMBOL](id)`, 'the method has (args)'],
    [`@Locked('<id>') @Proxied async [SYMBOL](id)`, 'cannot be read'],
  ])('%s', async (member, problem) => {
    expect(await usageError(() => instantiate(tsc(define(member))))).toContain(problem);
  });

  it('in a minified build, where positions still work', async () => {
    const minified = async (template: string) => {
      const source = define(`@Locked('${template}') async pay(orderId: string)`);
      return instantiate(await withEsbuild(source, { minify: true }));
    };
    expect(await usageError(() => minified('<orderId>'))).toContain('If your build renames parameters');
    expect(await (await minified('<0>')).pay('a')).toEqual(['a']);
  });

  it('where an old target moves the parameters', async () => {
    const script = tsc(define(`@Locked('<id>') async pay({ id })`), { target: ts.ScriptTarget.ES2016 });
    expect(await usageError(() => instantiate(script))).toContain('If your build renames parameters');
  });
});

describe('parameter names are found', () => {
  it('in a class that uses import.meta and awaits in a computed name', async () => {
    class Orders {
      readonly url = () => import.meta.url;
      [await Promise.resolve('other')]() {}

      @Locked('<id>')
      @Wrapped
      async pay(_other: string, id: string) {
        return id && keys();
      }
    }
    const orders = locks.bind(new Orders());
    expect(await orders.pay('a', 'b')).toEqual(['b']);
  });

  it('under the real @Transactional', async () => {
    const script = tsc(`class Orders { @Locked('<nope>') @Transactional() async pay(id, amount) {} }`);
    expect(await usageError(() => evaluate(script, { Locked, Transactional }, 'Orders'))).toContain('(id, amount)');
  });

  it('when the decorator is applied by hand to an inherited method, or to a plain object', async () => {
    class Base {
      async pay(_other: string, id: string) {
        return id && keys();
      }
    }
    class Orders extends Base {}
    const plain = { pay: async (_other: string, id: string) => id && keys() };
    const original = Base.prototype.pay;
    Locked('<id>')(Orders.prototype, 'pay', Object.getOwnPropertyDescriptor(Base.prototype, 'pay')!);
    Locked('<id>')(plain, 'pay', Object.getOwnPropertyDescriptor(plain, 'pay')!);

    for (const instance of [new Orders(), plain]) {
      locks.bind(instance);
      expect(await instance.pay('a', 'b')).toEqual(['b']);
    }
    expect(Base.prototype.pay).toBe(original);
    expect(Reflect.getMetadataKeys(Object)).toEqual([]);
  });
});
