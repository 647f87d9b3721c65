//! Faults planted in a history, which the checker must report.

use super::World;
use crate::support::{Findings, Step, Tap, Verdict, step};

/// Steps written as `a1 b1 a2`.
fn steps(text: &str) -> Vec<Step> {
    text.split_whitespace().map(|word| step(&word[..1], word[1..].parse().unwrap())).collect()
}

const COMMITTED: &str = "a1 b1 a2 b2 a3";

fn verdict(delivered: &str, applied: &str) -> Verdict {
    Verdict::of(&steps(COMMITTED), Some(&steps(delivered)), Some(&steps(applied)))
}

#[test]
fn keys_may_interleave_and_the_broker_may_repeat() {
    verdict("b1 b2 a1 a2 a1 b1 a2 a3", "a1 a2 a3 b1 b2").sound();
}

#[test]
fn each_planted_fault_is_reported_in_either_place() {
    let none = Findings::default;
    for (found, fault) in [
        ("a1 b1 b2 a3", Findings { lost: steps("a2"), ..none() }),
        ("a1 b1 a2 b2", Findings { lost: steps("a3"), ..none() }),
        ("a1 b1 a2 b2 a3 a4 c1", Findings { phantom: steps("a4 c1"), ..none() }),
        ("a1 b2 a2 b1 a3", Findings { overtaken: steps("b1"), ..none() }),
        ("a3 a1 a2 b1 b2", Findings { overtaken: steps("a1 a2"), ..none() }),
        // A repeat in the right place does not mend a first delivery in the wrong one.
        ("a2 a1 a2 a3 b1 b2", Findings { overtaken: steps("a1"), repeated: steps("a2"), ..none() }),
        // The counts agree.
        ("a1 a1 a3 b1 b2", Findings { lost: steps("a2"), repeated: steps("a1"), ..none() }),
    ] {
        let (on_broker, in_effects) = (verdict(found, COMMITTED), verdict(COMMITTED, found));
        assert!(!on_broker.is_sound() && !in_effects.is_sound(), "{found}");
        assert_eq!([on_broker.delivered.as_ref(), in_effects.applied.as_ref()], [Some(&fault); 2]);
    }
}

#[test]
fn an_effect_that_comes_twice_and_a_history_without_commits_are_unsound() {
    let twice = verdict(COMMITTED, "a1 b1 a2 b2 a3 b1");
    assert!(!twice.is_sound() && twice.to_string().contains("1 repeated (first b/1)"), "{twice}");
    assert!(!Verdict::of(&[], Some(&[]), Some(&[])).is_sound());
}

#[tokio::test(flavor = "multi_thread")]
async fn faults_planted_on_the_broker_and_in_the_tables_are_found() {
    let world = World::mocked().await;
    world.expect(steps("a1 a2")).await;
    world.produce(steps("a2 a1 a1 b1")).await;
    world.execute("INSERT INTO effects (key, n) VALUES ('a', 1), ('a', 1)").await;
    let Verdict { delivered, applied, .. } = world.verdict(Some(&Tap::on(&world.broker)), true).await;
    let [a1, a2, b1] = ["a1", "a2", "b1"].map(steps);
    assert_eq!(
        delivered,
        Some(Findings { phantom: b1, repeated: a1.clone(), overtaken: a1.clone(), lost: vec![] })
    );
    assert_eq!(applied, Some(Findings { lost: a2, repeated: a1, ..Findings::default() }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_without_faults_is_sound_and_a_rollback_is_no_part_of_it() {
    let world = World::mocked().await;
    world.write(steps(COMMITTED)).await;
    Step::write(&mut world.pool.begin().await.unwrap(), &steps("a4")).await.unwrap();
    let _relay = world.relay().await;
    world.check_deliveries().await;
    let _group = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
    assert_eq!(world.check().await.committed, 5);
}
