// The state and the requests of features/targets.py.

interface Features {
  targets: {
    state: { names: string[]; given: TargetCheck | null; isRecorded: boolean };
    requests: { blockers(args: { target: string }): TargetCheck };
  };
}

interface TargetCheck {
  name: string;
  basis: string;
  dims: string[];
  blockers: Array<Finding & { rule: string; prepared: string | null }>;
  prepare: { command: string; text: string } | null;
  checklist: string;
}
