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
    let (any_label, losses) = (0u8..6, u32::from(with_losses));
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
    born: Birth,
    checked: Stamp,
    truth: Verdict,
}

/// Plays the steps against the table and against the plain truth.
fn play(steps: &[Step], capacity: usize) -> (Marks, Vec<Tracked>) {
    let (mut marks, mut entries) = (Marks::new(capacity), Vec::<Tracked>::new());
    marks.begin_epoch(1);
    for step in steps {
        let Birth { position, stamp } = marks.birth();
        let mut hit = |label, verdict: Verdict| {
            entries
                .iter_mut()
                .filter(|e| e.label == label)
                .for_each(|e| e.truth = e.truth.max(verdict));
        };
        match *step {
            Step::Logged { label: number, soft } => {
                hit(number, if soft { Verdict::Expired } else { Verdict::Purged });
                let change = if soft { Change::Expire } else { Change::Purge };
                marks.apply(position.counter + 1, &[change(label(number))]);
            }
            Step::Local(number) => {
                hit(number, Verdict::Purged);
                marks.apply_locally(&[Change::Purge(label(number))]);
            }
            Step::Trimmed(number) => {
                hit(number, Verdict::Purged);
                marks.skip_to(position.counter + 1);
            }
            Step::NewEpoch { missed } => {
                missed.into_iter().for_each(|number| hit(number, Verdict::Unproven));
                marks.begin_epoch(position.epoch + 1);
                if missed.is_some() {
                    marks.doubt(marks.birth().stamp, Moment::default(), Duration::ZERO);
                }
            }
            Step::Fetch(label) => entries.push(Tracked {
                label,
                born: marks.birth(),
                checked: stamp,
                truth: Verdict::Valid,
            }),
            Step::Check => entries
                .iter_mut()
                .filter(|e| marks.verdict(&[label(e.label)], e.checked, RULES) == Verdict::Valid)
                .for_each(|e| e.checked = stamp),
        }
    }
    (marks, entries)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_purged_passes_whatever_is_lost(steps in prop::collection::vec(step(true), 0..40), capacity in 1usize..6) {
        let (marks, entries) = play(&steps, capacity);
        prop_assert!(marks.count() <= capacity);
        for entry in entries {
            let labels = [label(entry.label)];
            let doubted = entry.born.stamp < marks.current_doubt().before;
            let least = if doubted { Verdict::Unproven } else { Verdict::Valid };
            prop_assert!(marks.verdict(&labels, entry.checked, RULES).max(least) >= entry.truth, "from L1");
            prop_assert!(marks.verdict(&labels, marks.stamp_of(entry.born.position), RULES) >= entry.truth, "from L2");
        }
    }

    #[test]
    fn nothing_else_is_purged_while_nothing_is_lost(steps in prop::collection::vec(step(false), 0..40)) {
        let (marks, entries) = play(&steps, 100);
        for entry in entries {
            prop_assert_eq!(marks.verdict(&[label(entry.label)], entry.checked, RULES), entry.truth);
        }
    }
}

#[test]
fn a_million_local_purges_cannot_hide_a_logged_one() {
    let mut marks = Marks::new(10);
    marks.begin_epoch(1);
    for _ in 0..(1 << LOCAL_BITS) + 5 {
        marks.apply_locally(&[]);
    }
    let born = marks.birth().stamp;
    marks.apply(1, &[Change::Purge(label(1))]);
    assert_eq!(marks.verdict(&[label(1)], born, RULES), Verdict::Purged);
    assert_eq!(marks.verdict(&[label(2)], born, RULES), Verdict::Valid);
}

#[test]
fn a_record_under_other_rules_purges_what_neither_its_maker_nor_its_reader_shares_them_with() {
    let [old, new] = [1, 2].map(PurgeRules);
    let mut marks = Marks::new(10);
    let born = marks.birth().stamp;
    marks.apply_locally(&[Change::Purge(label(1)), Change::Purge(Label::record_rules(old))]);
    let verdict = |maker, reader| marks.verdict(&[Label::entry_rules(maker)], born, reader);
    assert_eq!(verdict(new, new), Verdict::Purged);
    assert_eq!([verdict(old, new), verdict(new, old), verdict(old, old)], [Verdict::Valid; 3]);
}

#[test]
fn rules_that_are_forgotten_purge_what_is_older() {
    let mut marks = Marks::new(10);
    let born = marks.birth().stamp;
    let all: Vec<_> = (0..=MAX_RULES as u32).map(PurgeRules).collect();
    for rules in &all {
        marks.apply_locally(&[Change::Purge(Label::record_rules(*rules))]);
    }
    let knows_the_rest: Vec<_> = all[1..].iter().copied().map(Label::entry_rules).collect();
    assert_eq!(marks.verdict(&knows_the_rest, born, all[1]), Verdict::Purged);
}
