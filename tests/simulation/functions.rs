//! The annotator's execution environments: they keep their caches while warm, and may die before
//! or after any call.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annotator::Annotator;
use cloudmap_sd_tests::Stack;
use fastrand::Rng;
use futures::future::{Either, select};
use serde_json::Value;
use simulator::{Interference, Queue};
use tokio::sync::oneshot;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The call at which an invocation dies.
struct Doom {
    calls_left: u32,
    how: Interference,
    died: oneshot::Sender<()>,
}

pub struct Functions {
    /// The stack whose variables a new invocation gets.
    pub stack: RefCell<Rc<Stack>>,
    rng: RefCell<Rng>,
    pub crash_chance: RefCell<f64>,
    dooms: Arc<Mutex<BTreeMap<String, Doom>>>,
    /// When each crash was.
    pub crashes: RefCell<Vec<Duration>>,
    pub running: RefCell<u32>,
}

impl Functions {
    pub fn new(stack: Rc<Stack>, rng: Rng, crash_chance: f64) -> Self {
        let dooms = Arc::new(Mutex::new(BTreeMap::<String, Doom>::new()));
        let shared = dooms.clone();
        stack.aws.interfere(move |call| {
            let mut dooms = shared.lock().expect("no panic");
            let doom = dooms.get_mut(&call.caller)?;
            doom.calls_left -= 1;
            let doom = (doom.calls_left == 0).then(|| dooms.remove(&call.caller))??;
            let _ = doom.died.send(());
            Some(doom.how)
        });
        Self {
            stack: stack.into(),
            rng: rng.into(),
            crash_chance: crash_chance.into(),
            dooms,
            crashes: RefCell::default(),
            running: 0.into(),
        }
    }

    /// One of a queue's two concurrent consumers.
    pub async fn work(&self, name: &str, queue: Queue) {
        let (mut environment, aws) = (None, self.stack.borrow().aws.clone());
        loop {
            let batch = aws.receive_from(queue).await;
            if let Some(response) = self.invoke(name, &mut environment, batch.payload.clone()).await
            {
                aws.complete(&batch, &response);
            }
        }
    }

    /// `None` if the invocation failed or died.
    pub async fn invoke(
        &self,
        name: &str,
        environment: &mut Option<Annotator>,
        payload: Value,
    ) -> Option<Value> {
        let stack = self.stack.borrow().clone();
        let Stack { aws, variables, .. } = &*stack;
        let is_current = |annotator: &Annotator| annotator.store().settings() == stack.settings();
        let annotator = environment.take().filter(is_current).unwrap_or_else(|| {
            Annotator::new(&aws.sdk_config(name), variables).expect("valid settings")
        });
        let (died, death) = oneshot::channel();
        let mut survives = Some(died);
        if self.rng.borrow_mut().f64() < *self.crash_chance.borrow() {
            let mut rng = self.rng.borrow_mut();
            let how = if rng.bool() { Interference::Hang } else { Interference::LoseReply };
            let doom = survives
                .take()
                .map(|died| (name.to_owned(), Doom { calls_left: rng.u32(1..=14), how, died }));
            self.dooms.lock().expect("no panic").extend(doom);
        }

        *self.running.borrow_mut() += 1;
        let started = aws.elapsed();
        let response = match select(death, Box::pin(annotator.handle(payload, TIMEOUT))).await {
            Either::Left(_) => None,
            Either::Right((handled, _)) => Some(handled.response),
        };
        assert!(aws.elapsed() - started < TIMEOUT, "an invocation ran into Lambda's time-out");
        *self.running.borrow_mut() -= 1;
        self.dooms.lock().expect("no panic").remove(name);
        match response {
            Some(_) => *environment = Some(annotator),
            None => self.crashes.borrow_mut().push(aws.elapsed()),
        }
        response?.ok()
    }
}
