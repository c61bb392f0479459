use std::collections::VecDeque;
use std::time::Duration;

use super::*;
use crate::clock::Moment;
use crate::policy::fields;

const MIB: usize = 1 << 20;

fn store_of(max_size: u64) -> Store {
    Store::new(max_size, Memory::new(max_size))
}

/// Reads key `number`, and stores it on a miss. Says whether it was a hit.
fn read(store: &Store, number: usize, length: usize) -> bool {
    static ZEROS: [u8; MIB] = [0; MIB];
    let key = Key(blake3::hash(&number.to_le_bytes()).into());
    let is_hit = store.get(&key).is_some();
    if !is_hit {
        let mut entry = Entry::example("", b"", Moment::now());
        entry.content = crate::entry::Content::new(ZEROS[..length].into(), None).into();
        store.insert(key, &entry.into(), Demand::Unknown);
    }
    is_hit
}

#[test]
fn a_full_store_takes_a_large_entry_by_its_second_read() {
    let store = store_of(4 << 20);
    for number in 0..9000 {
        read(&store, number % 3000, 1000);
    }
    for (number, length) in [(10_000, 100_000), (10_001, MIB)] {
        let misses = (0..10).filter(|_| !read(&store, number, length)).count();
        assert!(misses <= 2, "{misses} for {length} bytes");
    }
}

#[test]
fn a_scan_pushes_out_nothing_that_was_there_before() {
    let store = store_of(4 << 20);
    for number in 0..300 {
        read(&store, number, 10_000);
    }
    for number in 1000..11_000 {
        read(&store, number, 1000);
        if number % 500 == 0 {
            store.run_maintenance();
        }
    }
    assert!((0..300).all(|number| read(&store, number, 10_000)));
}

#[test]
fn on_zipf_with_mixed_sizes_it_hits_no_less_than_plain_lru() {
    const KEYS: usize = 1000;
    let store = store_of(16 << 20);
    let mut rng = fastrand::Rng::with_seed(1);
    let lengths: Vec<_> = (0..KEYS).map(|_| (1024.0 * 1024f64.powf(rng.f64())) as usize).collect();
    let mut lru = VecDeque::new();
    let mut hits = 0;
    let mut lru_hits = 0;
    for _ in 0..10_000 {
        let number = (KEYS as f64).powf(rng.f64()) as usize - 1;
        hits += usize::from(read(&store, number, lengths[number]));
        if let Some(place) = lru.iter().position(|&held| held == number) {
            lru.remove(place);
            lru_hits += 1;
        }
        lru.push_back(number);
        while lru.iter().map(|&held| lengths[held]).sum::<usize>() > 16 * MIB {
            lru.pop_front();
        }
    }
    assert!(hits >= lru_hits, "{hits} against {lru_hits}");
}

#[test]
fn size_is_bounded_in_bytes() {
    let store = store_of(100_000);
    for number in 0..200 {
        let entry = Entry::example("", &[0; 10_000], Moment::now());
        store.insert(Key([number; 32]), &Arc::new(entry), Demand::Proven);
    }
    store.run_maintenance();
    assert!((50_000..=100_000).contains(&store.bytes()));
}

#[test]
fn an_entry_of_a_later_epoch_replaces_one_that_arrived_later() {
    let store = store_of(1 << 20);
    let key = Key([0; 32]);
    let table = crate::purge::PurgeTable::new();
    let entry = |id, seconds_old| {
        let entry = Entry::example("", b"", Moment::now() - Duration::from_secs(seconds_old));
        let purge_meta = crate::purge::PurgeMeta::new([].into(), table.checkpoint());
        Arc::new(Entry { id, purge_meta, ..entry })
    };
    let alone = entry(1, 0);
    table.change(|tombstones| tombstones.begin_epoch(1));
    table.validity(&alone.purge_meta, table.now(), Default::default());
    for entry in [&alone, &entry(2, 5), &alone] {
        store.insert(key, entry, Demand::Unknown);
    }
    assert_eq!(store.get(&key).unwrap()[0].id, 2);
}

#[test]
fn variants_are_capped_and_the_newest_stay() {
    let store = store_of(1 << 20);
    let key = Key([0; 32]);
    for id in 0..100 {
        let mut entry = Entry::example("vary: a", b"", Moment::now());
        entry.id = id;
        entry.variant = entry.vary.variant(&key.0, &fields::parse(&format!("a: {id}")));
        store.insert(key, &Arc::new(entry), Demand::Proven);
    }
    let variants = store.get(&key).unwrap();
    assert_eq!((variants.len(), variants[0].id), (MAX_VARIANTS, 99));
}
