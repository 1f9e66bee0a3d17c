// Adds money to an account, which it creates if new, and prints the balance.

import { openDatabase } from "./database.js";
import { money } from "./records.js";

const [userId, amount] = process.argv.slice(2);
if (!userId || !amount) throw new Error("usage: node top-up.js USER_ID AMOUNT");

const pool = await openDatabase();
const { rows } = await pool.query(
  `INSERT INTO accounts VALUES ($1, $2)
   ON CONFLICT (user_id) DO UPDATE SET balance = accounts.balance + $2 RETURNING balance`,
  [userId, money(amount)],
);
console.log(rows[0].balance);
await pool.end();
