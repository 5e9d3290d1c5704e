// Figures as text.

const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const FRACTIONS = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

export const STATES = { bound: "in use", held: "held", kept: "kept" };

export function number(amount) {
  return (amount < 1 ? FRACTIONS : TENTHS).format(amount);
}

export function counted(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function sliceSize({ memoryMiB, cores }) {
  return `${number(memoryMiB)} MiB, ${counted(cores, "core")}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** Say how long ago a time was. It counts in minutes, so that a table is not redrawn every second. */
export function timeSince(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return seconds < 60 ? "< 1 min" : duration(seconds);
}
