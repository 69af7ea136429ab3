// The state of features/timeline.py.

interface TimelineStep {
  step: number;
  /** Null if the step failed. */
  token: number | null;
  text: string | null;
  /** A number that is not finite arrives as text. */
  error: number | string | null;
  reference_error: number | string | null;
  kl: number | string | null;
  agrees: boolean | null;
  /** False if the call was dropped to save memory. */
  is_kept: boolean;
}

interface Features {
  timeline: {
    state: { steps: TimelineStep[]; bad: number | null; open: number; reference: string | null };
    requests: Record<string, never>;
  };
}
