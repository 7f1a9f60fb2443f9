// Jest cannot `require` an ES module that is linked but not yet evaluated. CommonJS packages such as nestjs-cls require
// Nest, so it is evaluated before each test file is linked.
import '@nestjs/core';
