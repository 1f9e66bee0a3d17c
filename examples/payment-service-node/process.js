/** Exits at once. The broker redelivers whatever is unacknowledged, so nothing needs cleaning up. */
export function die(error) {
  console.error(error.message || error.code);
  process.exit(1);
}

export function setting(name) {
  return process.env[name] || die(new Error(`${name} is not set`));
}

process.on("uncaughtException", die);
