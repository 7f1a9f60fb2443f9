import { LockModule, type LockModuleOptions } from 'nestjs-locked';
import { compileModule, getLockService } from './apps.js';

type Resource = { stop(): unknown } | { disconnect(): unknown } | { close(): unknown };

/** The resources of one test. Each concurrent test has its own instance. */
export class Scenario {
  private readonly resources: Resource[] = [];

  /** Closes `resource` when the test ends, in reverse order of registration. */
  use<T extends Resource>(resource: T): T {
    this.resources.unshift(resource);
    return resource;
  }

  /** The lock service of a new app at the default `ttl`, `wait` and `storeTimeout`, once its store answers. */
  async app(options: LockModuleOptions) {
    const app = this.use(
      await compileModule({ imports: [LockModule.forRoot({ shutdownGrace: 300, transactions: false, ...options })] }),
    );
    return getLockService(await app.init());
  }

  async end() {
    for (const resource of this.resources)
      await ('stop' in resource
        ? resource.stop()
        : 'disconnect' in resource
          ? resource.disconnect()
          : resource.close());
  }
}

/** Defines a concurrent test, for tests that spend most of their time waiting. */
export function scenario(name: string, body: (scenario: Scenario) => Promise<void>) {
  it.concurrent(name, async () => {
    const context = new Scenario();
    await body(context).finally(() => context.end());
  });
}
