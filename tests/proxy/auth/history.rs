//! Random reads, writes, logouts and expiries on three instances. Each reply must be one that the
//! origin could have given to that credential while the request was under way.
//!
//! `HERDGATE_TEST_SECONDS` makes the run longer, and `HERDGATE_TEST_SEED` repeats its operations.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;

use super::shop::{Shop, now, post_as, read_as};
use crate::lab::{Lab, Request, Response, setting};

const ROUTES: &str = "
    defaults = { ttl = '10m', stale_while_revalidate = '10m' }
    routes = [
        { path = '/jwt/{id}', auth = 'users', share_by = ['tenant'], tags = ['of:{claim.tenant}'] },
        { path = '/check/{id}', auth = 'sessions', share_by = ['tenant'], tags = ['of:{claim.tenant}'] },
        { path = '/subject/{id}', auth = 'users', tags = ['of:{claim.tenant}'] },
        { path = '/user/{id}', scope = 'user', tags = ['of:{query.tenant}'] },
        { path = '/me', auth = 'users' },
        { path = '/orders', auth = 'users', invalidates = ['of:{claim.tenant}'] },
        { path = '/logout', logout = true },
    ]";

const CLIENTS: usize = 6;
const CREDENTIALS: usize = 8;
const TENANTS: [&str; 3] = ["north", "south", "east"];

/// Each must have been seen this often, or the run has shown nothing.
const EVENTS: [&str; 6] = ["hit", "write", "logout", "revocation", "expired", "ended"];
const LEAST: usize = 10;
const OVERTIME: f64 = 120.0;

struct Credential {
    text: String,
    user: usize,
    expires: f64,
    /// From here on the origin may refuse it.
    may_end: f64,
    /// From here on the fleet must refuse it: a logout or a 401 has been answered.
    has_ended: f64,
}

#[derive(Default)]
struct Record {
    credentials: Vec<Credential>,
    /// For each tenant, the version of the last write that was answered.
    confirmed: [u64; 3],
    seen: BTreeMap<&'static str, usize>,
}

struct Run {
    lab: Lab,
    shop: Shop,
    record: RefCell<Record>,
}

#[tokio::test]
async fn no_reply_is_one_that_the_origin_would_have_refused_or_given_differently() {
    let (lab, shop) = Shop::open(3, ROUTES).await;
    let seed = setting("HERDGATE_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("HERDGATE_TEST_SEED={seed}");
    let (run, mut rng) = (Run { lab, shop, record: RefCell::default() }, Rng::with_seed(seed));
    (0..CREDENTIALS).for_each(|_| run.sign_in(&mut rng));

    let end = now() + setting("HERDGATE_TEST_SECONDS").unwrap_or(4) as f64;
    let client = async |mut rng: Rng| {
        while now() < end || !run.has_shown_enough() {
            assert!(
                now() < end + OVERTIME,
                "too few of some event: {:?}",
                run.record.borrow().seen
            );
            run.step(&mut rng).await;
        }
    };
    join_all((0..CLIENTS).map(|_| client(rng.fork()))).await;
    println!("{:?}", run.record.borrow().seen);
}

impl Run {
    fn sign_in(&self, rng: &mut Rng) {
        let (user, expires) = (rng.usize(..12), now() + rng.f64() * [0.5, 20.0][rng.usize(..2)]);
        let claims = json!({ "sub": user, "tenant": TENANTS[user % 3], "exp": expires });
        let (text, expires) = match rng.u8(..4) {
            // Nobody but the origin can tell when an opaque one expires.
            0 => (
                self.shop.session(json!({ "sub": user, "tenant": TENANTS[user % 3], "exp": 4e9 })),
                4e9,
            ),
            _ => (self.shop.token(claims), expires),
        };
        let credential = Credential { text, user, expires, may_end: expires, has_ended: f64::MAX };
        self.record.borrow_mut().credentials.push(credential);
    }

    async fn step(&self, rng: &mut Rng) {
        let index = self.record.borrow().credentials.len() - 1 - rng.usize(..CREDENTIALS);
        let text = self.record.borrow().credentials[index].text.clone();
        match rng.u8(..100) {
            0..5 => self.sign_in(rng),
            5 => {
                self.may_end(index, "logout");
                self.send(index, post_as(&text, "/logout"), rng).await;
                self.has_ended(index);
            }
            6 => {
                self.may_end(index, "revocation");
                self.shop.revoke(&text);
            }
            7..10 => self.write(index, &text, rng).await,
            _ => self.read(index, &text, rng).await,
        }
    }

    async fn write(&self, index: usize, text: &str, rng: &mut Rng) {
        let Some(response) = self.send(index, post_as(text, "/orders"), rng).await else { return };
        let (tenant, version) = tenant_and_version(response.expect_confirmed_write());
        let confirmed = &mut self.record.borrow_mut().confirmed[tenant];
        *confirmed = version.max(*confirmed);
    }

    async fn read(&self, index: usize, text: &str, rng: &mut Rng) {
        let user = self.record.borrow().credentials[index].user;
        let least = self.record.borrow().confirmed[user % 3];
        let target = match rng.choice(["jwt", "check", "subject", "user", "me"]).unwrap() {
            "me" => "/me".into(),
            route => format!("/{route}/{}", rng.u8(..2)),
        };
        let Some(response) = self.send(index, read_as(text, &target), rng).await else { return };
        if target == "/me" {
            response.expect_body(user.to_string());
        } else {
            let (tenant, version) = tenant_and_version(&response);
            assert_eq!(tenant, user % 3, "another tenant's reply: {response}");
            assert!(version >= least || response.says("detail=degraded"), "old data: {response}");
        }
    }

    /// `None` if it was refused, and rightly so.
    async fn send(&self, index: usize, request: Request, rng: &mut Rng) -> Option<Response> {
        let began = now();
        let response = self.lab.nodes[rng.usize(..3)].send(request).await;
        let Credential { expires, may_end, has_ended, .. } =
            self.record.borrow().credentials[index];
        if response.status() == 401 {
            assert!(may_end <= now(), "refused with a valid credential: {response}");
            self.count(if expires < began { "expired" } else { "ended" });
            self.has_ended(index);
            return None;
        }
        response.expect_status(200);
        assert!(began < expires, "served with an expired token: {response}");
        let may_have_missed_it = response.says("detail=degraded");
        assert!(began < has_ended || may_have_missed_it, "served after its end: {response}");
        self.count(match () {
            () if response.says("hit") => "hit",
            () if response.says("fwd=method") => "write",
            () => "miss",
        });
        Some(response)
    }

    fn may_end(&self, index: usize, event: &'static str) {
        self.count(event);
        let may_end = &mut self.record.borrow_mut().credentials[index].may_end;
        *may_end = may_end.min(now());
    }

    fn has_ended(&self, index: usize) {
        let has_ended = &mut self.record.borrow_mut().credentials[index].has_ended;
        *has_ended = has_ended.min(now());
    }

    fn count(&self, event: &'static str) {
        *self.record.borrow_mut().seen.entry(event).or_default() += 1;
    }

    fn has_shown_enough(&self) -> bool {
        EVENTS.iter().all(|event| self.record.borrow().seen.get(event) >= Some(&LEAST))
    }
}

fn tenant_and_version(response: &Response) -> (usize, u64) {
    let body = response.json();
    let (tenant, version) = body.as_str().unwrap().split_once(' ').unwrap();
    (TENANTS.iter().position(|name| *name == tenant).unwrap(), version.parse().unwrap())
}
