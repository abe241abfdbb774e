//! What others get to see of a step, held back until it has committed.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::crash;

/// Shows committed state to another process. Doing so twice is harmless.
pub(crate) trait Publish: Send + Sync {
    fn publish(&self);

    /// Replies go last, so that a caller who has its reply also finds the step's events.
    fn goes_last(&self) -> bool {
        false
    }
}

type Action = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Effects {
    pending: Cell<bool>,
    actions: RefCell<Vec<Action>>,
    publishers: RefCell<Vec<Arc<dyn Publish>>>,
}

impl Effects {
    pub fn add_action(&self, action: Action) {
        self.pending.set(true);
        self.actions.borrow_mut().push(action);
    }

    pub fn action_count(&self) -> usize {
        self.actions.borrow().len()
    }

    pub fn keep_actions(&self, count: usize) {
        self.actions.borrow_mut().truncate(count);
    }

    pub fn add_publisher<P: Publish + 'static>(&self, publisher: &Arc<P>) {
        self.pending.set(true);
        let mut publishers = self.publishers.borrow_mut();
        let is_same =
            |last: &Arc<dyn Publish>| std::ptr::addr_eq(Arc::as_ptr(last), Arc::as_ptr(publisher));
        if !publishers.last().is_some_and(is_same) {
            publishers.push(publisher.clone());
        }
    }

    #[inline]
    pub fn are_pending(&self) -> bool {
        self.pending.get()
    }

    #[inline]
    pub fn run(&self) {
        if self.are_pending() {
            self.run_pending();
        }
    }

    fn run_pending(&self) {
        self.pending.set(false);
        for action in self.actions.borrow_mut().drain(..) {
            action();
            crash::point();
        }
        let mut publishers = self.publishers.borrow_mut();
        for last in [false, true] {
            for publisher in publishers.iter().filter(|publisher| publisher.goes_last() == last) {
                publisher.publish();
                crash::point();
            }
        }
        publishers.clear();
    }
}
