// Signal-to-noise ratios. JSON spells the infinite ones as text.

export function toNumber(value) {
  return value === "inf" ? Infinity : value === "-inf" ? -Infinity : Number(value);
}

export function decibelText(snr) {
  const level = toNumber(snr);
  if (Number.isFinite(level)) return `${level.toFixed(1)} dB`;
  return level > 0 ? "none" : "−∞ dB";
}

/** The error's power as a share of the signal's, which is what adds up over a module. */
export function noisePower(snr) {
  return 10 ** (-toNumber(snr) / 10);
}

export function powerText(power) {
  return decibelText(-10 * Math.log10(power));
}
