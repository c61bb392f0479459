//! A member that does not answer is waited out, and then holds nothing up.

use serde_json::json;

use crate::lab::{Lab, request};

#[tokio::test]
async fn writes_are_confirmed_when_an_instance_is_killed() {
    // The lab's `member_ttl` outlasts its `confirm_timeout`, so only the read lease can end the wait.
    let mut lab = Lab::builder().nodes(3).start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    lab.nodes.pop();
    lab.first().send(request("PUT", "/menu")).await.expect_confirmed_write();
    lab.expect_everywhere("/menu", "new").await;
    lab.last().purge(json!({ "all": true })).await.expect_confirmed_by(2);
}

#[tokio::test]
async fn a_member_that_is_known_to_be_silent_is_not_waited_for_again() {
    // Too short to wait out a lease in.
    let mut lab =
        Lab::builder().nodes(2).config("redis.confirm_timeout = '700ms'").start_ready().await;
    lab.nodes.pop();
    lab.first().purge_until_confirmed("/menu").await;
    for _ in 0..3 {
        lab.first().purge(json!({ "all": true })).await.expect_confirmed_by(1);
    }
    lab.redis().until_members(2).await;
}

#[tokio::test]
async fn a_dead_member_leaves_the_list_after_member_ttl() {
    let mut lab = Lab::builder().nodes(2).config("redis.member_ttl = '1200ms'").start_ready().await;
    lab.nodes.pop();
    lab.redis().until_members(1).await;
    // Its own position and details.
    assert_eq!(lab.redis().query::<usize>("HLEN", crate::lab::POSITIONS).await, 2);
}

#[tokio::test]
async fn a_member_whose_replies_come_too_late_says_degraded_and_holds_nothing_up() {
    let mut lab = Lab::builder().config("redis.confirm_timeout = '700ms'").relayed().start().await;
    lab.add_node("redis.timeout = '500ms'").await;
    lab.until_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    // Its calls still reach Redis, and its connections still open.
    lab.last().link().delay(std::time::Duration::from_millis(600));
    lab.last().until_status("degraded").await;
    lab.first().purge_until_confirmed("/menu").await;
    lab.last().get("/menu").await.expect_new_or_degraded();
}
