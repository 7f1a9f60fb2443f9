// Loads every secondary entry point. Requires the optional peers.
import { ok } from 'node:assert/strict';
import { MongoLockStore } from 'nestjs-locked/mongodb';
import { MySqlLockStore } from 'nestjs-locked/mysql';
import * as opentelemetry from 'nestjs-locked/opentelemetry';
import { PostgresLockStore } from 'nestjs-locked/postgres';
import { RecordLockStore } from 'nestjs-locked/store';
import * as testing from 'nestjs-locked/testing';
import { ZooKeeperLockStore } from 'nestjs-locked/zookeeper';

ok(new PostgresLockStore('postgres://127.0.0.1/never-connected'));
ok(new MySqlLockStore('mysql://127.0.0.1/never-connected') instanceof RecordLockStore);
ok(new MongoLockStore('mongodb://127.0.0.1/never-connected'));
ok(new ZooKeeperLockStore('127.0.0.1:2181'));
ok(Object.keys(opentelemetry).length > 0);
ok(Object.keys(testing).length > 0);
console.log('loaded');
