import { NestFactory } from '@nestjs/core';
import { optionsFromEnvironment } from './settings.js';
import { ShopModule } from './shop.module.js';

const shop = ShopModule.register(await optionsFromEnvironment());
const app = await NestFactory.create(shop, { logger: [process.env.QUIET ? 'warn' : 'log'] });
app.enableShutdownHooks();
await app.listen(process.env.PORT ?? 3000, '127.0.0.1');
process.send?.('ready'); // For a process manager, or the demo.
