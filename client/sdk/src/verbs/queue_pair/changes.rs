//! Modifications, built so that the mask always matches the attributes.

use softib_hca_protocol::queues::{Access, Route};
use softib_hca_protocol::{
    AlternatePath, AttributeMask, MigrationState, QueuePairAttributes, QueuePairState,
};
use softib_wire::{Mtu, Psn, QKey, Qpn};

/// A modification of a queue pair or an end-to-end context.
///
/// ```
/// # use softib_sdk::{Changes, QueuePairState};
/// let pause = Changes::to(QueuePairState::SendQueueDrained).notify_when_drained(true);
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Changes {
    pub mask: AttributeMask,
    pub attributes: QueuePairAttributes,
}

macro_rules! setters {
    ($($field:ident: $type:ty => $bit:ident,)*) => {$(
        #[doc = concat!("Sets `IBV_QP_", stringify!($bit), "`.")]
        pub fn $field(mut self, $field: $type) -> Self {
            self.attributes.$field = $field;
            self.mask |= AttributeMask::$bit;
            self
        }
    )*};
}

impl Changes {
    /// A move to `state`. For changes within the present state, start from `default`.
    pub fn to(state: QueuePairState) -> Self {
        Self::default().state(state)
    }

    setters! {
        state: QueuePairState => STATE,
        current_state: QueuePairState => CUR_STATE,
        notify_when_drained: bool => EN_SQD_ASYNC_NOTIFY,
        access: Access => ACCESS_FLAGS,
        pkey_index: u16 => PKEY_INDEX,
        port: u8 => PORT,
        qkey: QKey => QKEY,
        route: Route => AV,
        path_mtu: Mtu => PATH_MTU,
        timeout: u8 => TIMEOUT,
        retry_count: u8 => RETRY_CNT,
        rnr_retry: u8 => RNR_RETRY,
        receive_psn: Psn => RQ_PSN,
        initiator_depth: u8 => MAX_QP_RD_ATOMIC,
        alternate: AlternatePath => ALT_PATH,
        min_rnr_timer: u8 => MIN_RNR_TIMER,
        send_psn: Psn => SQ_PSN,
        responder_depth: u8 => MAX_DEST_RD_ATOMIC,
        migration: MigrationState => PATH_MIG_STATE,
        destination: Qpn => DEST_QPN,
    }

    pub(super) fn resets(&self) -> bool {
        self.mask.contains(AttributeMask::STATE) && self.attributes.state == QueuePairState::Reset
    }
}
