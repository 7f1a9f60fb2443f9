import { MemoryLockStore } from 'nestjs-locked';
import { describeStore } from './contract.js';

const store = new MemoryLockStore();

describeStore('the memory store', { createStore: () => store });
