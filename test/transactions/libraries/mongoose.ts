import { Injectable } from '@nestjs/common';
import { InjectConnection, InjectModel, MongooseModule } from '@nestjs/mongoose';
import { type ClientSession, type Connection, type Model, Schema } from 'mongoose';
import { CallbackLedger, type Library, provideLedger } from '../ledger.js';

@Injectable()
class MongooseLedger extends CallbackLedger<ClientSession> {
  constructor(
    @InjectConnection() protected readonly connection: Connection,
    @InjectModel('Wallet') private readonly wallets: Model<{ _id: string; balance: number }>,
  ) {
    super();
  }

  open = (_id: string) => this.wallets.create({ _id, balance: 0 });
  read = async (id: string) => (await this.wallets.findById(id, null, { session: this.tx }))!.balance;
  write = (_id: string, balance: number) => this.wallets.updateOne({ _id }, { balance }, { session: this.tx }).exec();
  transaction = <T>(work: () => Promise<T>) => this.connection.transaction(this.callback(work));
}

@Injectable()
class SessionLedger extends MongooseLedger {
  override transaction = async <T>(work: () => Promise<T>) => {
    const session = await this.connection.startSession();
    session.startTransaction();
    try {
      const result = await this.callback(work)(session);
      await session.commitTransaction();
      return result;
    } catch (error) {
      await session.abortTransaction();
      throw error;
    } finally {
      await session.endSession();
    }
  };
}

export const mongoose: Library = {
  metadata: (url) => ({
    imports: [
      MongooseModule.forRoot(url),
      MongooseModule.forFeature([{ name: 'Wallet', schema: new Schema({ _id: String, balance: Number }) }]),
    ],
    providers: [provideLedger(MongooseLedger)],
  }),
  savepoints: false,
};

export const mongooseByHand: Library = {
  ...mongoose,
  metadata: (url) => ({ ...mongoose.metadata(url), providers: [provideLedger(SessionLedger)] }),
};
