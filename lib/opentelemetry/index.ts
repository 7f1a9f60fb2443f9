export { LockTelemetry, LockTelemetryModule } from './lock-telemetry.module.js';
