import type { ModuleMetadata } from '@nestjs/common';
import { type LockEvent, LockService } from 'nestjs-locked';
import { bootModule, errors, warnings } from '../support/apps.js';

/** An app whose logs are told apart by their level. */
export async function startApp(metadata: ModuleMetadata) {
  const app = await bootModule(metadata);
  return { app, logs: { errors, warnings }, locks: app.get(LockService) };
}

/** Gathers the app's events from now on. */
export function recordEvents(locks: LockService) {
  const events: LockEvent[] = [];
  locks.events$.subscribe((event) => events.push(event));
  return events;
}
