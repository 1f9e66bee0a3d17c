import { readFile } from "node:fs/promises";
import pg from "pg";
import { die, setting } from "./process.js";

/** Connects to DATABASE_URL and creates the tables that are missing. */
export async function openDatabase() {
  const pool = new pg.Pool({
    connectionString: setting("DATABASE_URL"),
    connectionTimeoutMillis: 30_000,
    query_timeout: 30_000,
  });
  pool.on("error", die);
  await pool.query(await readFile(new URL("schema.sql", import.meta.url), "utf8"));
  return pool;
}

/** Runs `work` in a transaction that excludes every other charge, refund and reversal of the order. */
export async function withOrderLocked(pool, orderSn, work) {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await client.query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [orderSn]);
    const result = await work(client);
    await client.query("COMMIT");
    client.release();
    return result;
  } catch (error) {
    client.release(error); // Closes the connection, which rolls back.
    throw error;
  }
}
