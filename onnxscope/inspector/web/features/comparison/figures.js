// One tensor's error, in words.

import { numberText } from "../../format.js";
import { decibelText, toNumber } from "./decibels.js";

export function verdictText({ identical, problem, scaled_snr_db }) {
  return identical ? "identical" : (problem ?? decibelText(scaled_snr_db));
}

/** `[label, text]` pairs. */
export function errorRows({ mismatched, size, max_abs, cosine }) {
  const number = (value) => value !== undefined && value !== null && numberText(toNumber(value), 6);
  const share = () => `${mismatched.toLocaleString("en")} of ${size.toLocaleString("en")}`;
  return [
    ["max error", number(max_abs)],
    ["mismatched", mismatched > 0 && share()],
    ["cosine", number(cosine)],
  ].filter(([, text]) => text);
}
