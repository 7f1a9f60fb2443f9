// A shop that freezes, as under a long garbage collection, between reading the stock and writing it.
import { Test } from '@nestjs/testing';
import { FraudCheckService } from '../../sample/fraud-check.service.js';
import { optionsFromEnvironment } from '../../sample/settings.js';
import { ShopModule } from '../../sample/shop.module.js';

async function approve() {
  await new Promise((resolve) => process.send!('pausing', resolve));
  process.kill(process.pid, 'SIGSTOP');
}

const { locks, database } = await optionsFromEnvironment();
const module = await Test.createTestingModule({
  imports: [ShopModule.register({ locks: { ...locks, ttl: 1_500 }, database })],
})
  .overrideProvider(FraudCheckService)
  .useValue({ approve })
  .compile();
const app = await module.createNestApplication({ logger: false }).listen(0, '127.0.0.1');
process.send!(app.address().port);
