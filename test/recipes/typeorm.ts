import { ConflictException, GoneException, Injectable } from '@nestjs/common';
import { currentLock, Locked } from 'nestjs-locked';
import { Column, DataSource, Entity, type MigrationInterface, PrimaryColumn, type QueryRunner } from 'typeorm';

@Entity()
export class Product {
  @PrimaryColumn() id!: string;
  @Column() stock!: number;
}

export class AddFence1700000000000 implements MigrationInterface {
  async up(runner: QueryRunner) {
    await runner.query('ALTER TABLE product ADD COLUMN fence bigint NOT NULL DEFAULT 0');
  }

  async down(runner: QueryRunner) {
    await runner.query('ALTER TABLE product DROP COLUMN fence');
  }
}

/** The slow step between a read and a write. */
export class FraudCheck {
  async approve() {}
}

@Injectable()
export class Shop {
  constructor(private readonly db: DataSource) {}

  @Locked('product:<id>')
  async buy(id: string) {
    await this.db.transaction(async (manager) => {
      const { stock } = await manager.findOneByOrFail(Product, { id });
      if (stock === 0) throw new GoneException('Sold out.');
      await manager.update(Product, { id }, { stock: stock - 1 });
    });
  }
}

@Injectable()
export class FencedShop {
  constructor(
    private readonly db: DataSource,
    private readonly fraudCheck: FraudCheck,
  ) {}

  @Locked('product:<id>')
  async buy(id: string) {
    const { fencingToken } = currentLock();
    const stamp = 'UPDATE product SET fence = $2 WHERE id = $1 AND fence <= $2 RETURNING stock';
    const [[product]] = await this.db.query(stamp, [id, fencingToken]);
    if (!product) throw new ConflictException('No such product, or a newer holder has it.');
    if (product.stock === 0) throw new GoneException('Sold out.');

    await this.fraudCheck.approve();

    const write = 'UPDATE product SET stock = $3 WHERE id = $1 AND fence = $2';
    const [, written] = await this.db.query(write, [id, fencingToken, product.stock - 1]);
    if (written === 0) throw new ConflictException('A newer holder has the product.');
  }
}
