use proptest::prelude::*;

use super::*;

const RULES: PurgeRules = PurgeRules(0);

fn label(number: u8) -> Label {
    Label::tag(&number.to_string())
}

#[derive(Clone, Debug)]
enum Step {
    Fetch(u8),
    Logged {
        label: u8,
        soft: bool,
    },
    Local(u8),
    /// A purge that this instance never reads.
    Trimmed(u8),
    NewEpoch {
        missed: Option<u8>,
    },
    Check,
}

fn step(with_losses: bool) -> impl Strategy<Value = Step> {
    let any_label = 0u8..6;
    let losses = u32::from(with_losses);
    prop_oneof![
        4 => any_label.clone().prop_map(Step::Fetch),
        4 => (any_label.clone(), any::<bool>()).prop_map(|(label, soft)| Step::Logged { label, soft }),
        2 => any_label.clone().prop_map(Step::Local),
        2 => Just(Step::Check),
        1 => Just(Step::NewEpoch { missed: None }),
        losses => any_label.clone().prop_map(Step::Trimmed),
        losses => any_label.prop_map(|label| Step::NewEpoch { missed: Some(label) }),
    ]
}

struct Tracked {
    label: u8,
    checkpoint: Checkpoint,
    checked: Sequence,
    truth: Validity,
}

/// Applies the steps to the tombstones, and tracks each entry's true validity beside them.
fn play(steps: &[Step], capacity: usize) -> (Tombstones, Vec<Tracked>) {
    let mut tombstones = Tombstones::new(capacity);
    let mut entries = Vec::<Tracked>::new();
    tombstones.begin_epoch(1);
    for step in steps {
        let Checkpoint { position, sequence } = tombstones.checkpoint();
        let mut hit = |label, validity: Validity| {
            for entry in &mut entries {
                if entry.label == label {
                    entry.truth = entry.truth.max(validity);
                }
            }
        };
        match *step {
            Step::Logged { label: number, soft } => {
                hit(number, if soft { Validity::Expired } else { Validity::Purged });
                let change = if soft { Change::Expire } else { Change::Purge };
                tombstones.apply(position.counter + 1, &[change(label(number))]);
            }
            Step::Local(number) => {
                hit(number, Validity::Purged);
                tombstones.apply_locally(&[Change::Purge(label(number))]);
            }
            Step::Trimmed(number) => {
                hit(number, Validity::Purged);
                tombstones.skip_to(position.counter + 1);
            }
            Step::NewEpoch { missed } => {
                tombstones.begin_epoch(position.epoch + 1);
                if let Some(number) = missed {
                    hit(number, Validity::Unproven);
                    tombstones.mark_unproven(
                        tombstones.checkpoint().sequence,
                        Moment::default(),
                        Duration::ZERO,
                    );
                }
            }
            Step::Fetch(label) => entries.push(Tracked {
                label,
                checkpoint: tombstones.checkpoint(),
                checked: sequence,
                truth: Validity::Valid,
            }),
            Step::Check => {
                for entry in &mut entries {
                    let validity = tombstones.validity(&[label(entry.label)], entry.checked, RULES);
                    if validity == Validity::Valid {
                        entry.checked = sequence;
                    }
                }
            }
        }
    }
    (tombstones, entries)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_purged_passes_whatever_is_lost(steps in prop::collection::vec(step(true), 0..40), capacity in 1usize..6) {
        let (tombstones, entries) = play(&steps, capacity);
        prop_assert!(tombstones.count() <= capacity);
        for entry in entries {
            let labels = [label(entry.label)];
            let unproven_before = entry.checkpoint.sequence < tombstones.unproven_window().before;
            let least = if unproven_before { Validity::Unproven } else { Validity::Valid };
            prop_assert!(tombstones.validity(&labels, entry.checked, RULES).max(least) >= entry.truth, "from L1");
            prop_assert!(tombstones.validity(&labels, tombstones.sequence_of(entry.checkpoint.position), RULES) >= entry.truth, "from L2");
        }
    }

    #[test]
    fn nothing_else_is_purged_while_nothing_is_lost(steps in prop::collection::vec(step(false), 0..40)) {
        // Just enough for the different labels, however often each is purged.
        let (tombstones, entries) = play(&steps, 6);
        for entry in entries {
            prop_assert_eq!(tombstones.validity(&[label(entry.label)], entry.checked, RULES), entry.truth);
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Each record is a label, whether it is soft, and whether the reader misses it.
    #[test]
    fn a_summary_gives_what_the_missed_records_would_have(
        records in prop::collection::vec((0u8..6, any::<bool>(), any::<bool>()), 1..30),
        summarized_after: prop::sample::Index,
        capacity in 1usize..8,
    ) {
        let mut tables = [6, capacity, capacity].map(Tombstones::new);
        for table in &mut tables {
            table.begin_epoch(1);
        }
        let [truth, author, reader] = &mut tables;
        let summarized_after = summarized_after.index(records.len()) as u64 + 1;
        let mut summary = None;
        let mut is_covered = true;
        for (counter, &(number, soft, is_missed)) in (1..).zip(&records) {
            let changes = [if soft { Change::Expire } else { Change::Purge }(label(number))];
            truth.apply(counter, &changes);
            author.apply(counter, &changes);
            if is_missed {
                reader.skip_to(counter);
                is_covered &= counter <= summarized_after;
            } else {
                reader.apply(counter, &changes);
            }
            if counter == summarized_after {
                summary = Some(author.summary());
            }
        }
        reader.close_gap(summary.as_ref());

        for counter in 0..=records.len() as u64 {
            for number in 0..7 {
                let validity =
                    |table: &Tombstones| table.validity(&[label(number)], table.sequence_at(counter), RULES);
                if is_covered && capacity >= 6 {
                    prop_assert_eq!(validity(reader), validity(truth));
                } else {
                    prop_assert!(validity(reader) >= validity(truth));
                }
            }
        }
    }
}

#[test]
fn a_million_local_purges_cannot_hide_a_logged_one() {
    let mut tombstones = Tombstones::new(10);
    tombstones.begin_epoch(1);
    for _ in 0..(1 << LOCAL_BITS) + 5 {
        tombstones.apply_locally(&[]);
    }
    let checkpoint = tombstones.checkpoint().sequence;
    tombstones.apply(1, &[Change::Purge(label(1))]);
    assert_eq!(tombstones.validity(&[label(1)], checkpoint, RULES), Validity::Purged);
    assert_eq!(tombstones.validity(&[label(2)], checkpoint, RULES), Validity::Valid);
}

#[test]
fn a_record_purges_entries_that_were_both_stored_and_found_under_other_rules() {
    let [old, new] = [1, 2].map(PurgeRules);
    let mut tombstones = Tombstones::new(10);
    let checkpoint = tombstones.checkpoint().sequence;
    tombstones.apply_locally(&[Change::Purge(label(1)), Change::Purge(Label::record_rules(old))]);
    let validity =
        |maker, reader| tombstones.validity(&[Label::entry_rules(maker)], checkpoint, reader);
    assert_eq!(validity(new, new), Validity::Purged);
    assert_eq!([validity(old, new), validity(new, old), validity(old, old)], [Validity::Valid; 3]);
}

#[test]
fn rules_that_are_forgotten_purge_what_is_older() {
    let mut tombstones = Tombstones::new(10);
    let checkpoint = tombstones.checkpoint().sequence;
    let all: Vec<_> = (0..=MAX_RULES as u32).map(PurgeRules).collect();
    for rules in &all {
        tombstones.apply_locally(&[Change::Purge(Label::record_rules(*rules))]);
    }
    let knows_the_rest: Vec<_> = all[1..].iter().copied().map(Label::entry_rules).collect();
    assert_eq!(tombstones.validity(&knows_the_rest, checkpoint, all[1]), Validity::Purged);
}
