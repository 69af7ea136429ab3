// The requests of features/meanings.py.

interface Features {
  meanings: {
    state: null;
    requests: {
      tokens(args: { key: string; source: string }): Tokens;
      top(args: { key: string; sources: string[]; page: number }): {
        note: string | null;
        rows: Ranking[];
      };
    };
  };
}

/** Flat lists. An id that the tokenizer does not have has an empty text. */
interface Tokens {
  shape: number[];
  ids: string[];
  texts: string[];
}

/** The top classes of one row, and what each source has for them. */
interface Ranking {
  classes: number[];
  names: string[] | null;
  sides: Array<{ scores: Float64Array; ranks: number[]; shares: Float64Array | null }>;
}
