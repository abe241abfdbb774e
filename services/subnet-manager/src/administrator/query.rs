//! A request to the administrator, and the forms of its response.

use softib_wire::Layout;
use softib_wire::mad::rmpp::{RmppHeader, RmppType};
use softib_wire::mad::{Header, Mad, Method, Part, SaHeader, Status};
use softib_wire::sa::{DATA_OFFSET, Filter, Record, Selector, status};

/// Enough for the paths between all pairs of 700 ports, or the records of 460,000 ports.
pub const LONGEST_TABLE: usize = 32 << 20;

#[derive(Clone, Copy)]
pub struct Query {
    mad: Mad,
    pub header: Header,
    pub mask: u64,
    /// Whether it shows an SM_Key, as one that wants to see a group's members does.
    pub has_key: bool,
}

impl Query {
    pub fn new(mad: &Mad) -> Self {
        let SaHeader { component_mask, sm_key, .. } = mad.get();
        Self { mad: *mad, header: mad.header(), mask: component_mask, has_key: sm_key != 0 }
    }

    pub fn template<R: Part>(&self) -> R {
        self.mad.get()
    }

    /// Responds with those of `records` that match in every component of the mask.
    pub fn select<R: Record + Part>(&self, records: impl Iterator<Item = R>) -> Vec<u8> {
        self.select_by(self.mask, records)
    }

    pub fn select_by<R: Record + Part>(
        &self,
        mask: u64,
        records: impl Iterator<Item = R>,
    ) -> Vec<u8> {
        let filter = Filter::new(&self.template(), mask);
        self.respond(records.filter(|record| filter.admits(record)))
    }

    /// A table for `GetTable`; for `Get`, the only record.
    pub fn respond<R: Record>(&self, mut records: impl Iterator<Item = R>) -> Vec<u8> {
        if self.header.method == Method::GET_TABLE {
            return self.table(records);
        }
        match (records.next(), records.next()) {
            (Some(record), None) => self.single(&record),
            (Some(_), Some(_)) => self.refusal(status::TOO_MANY_RECORDS),
            (None, _) => self.refusal(status::NO_RECORDS),
        }
    }

    pub fn single<L: Layout>(&self, record: &L) -> Vec<u8> {
        let mut response = self.response(Status::SUCCESS, L::SIZE.next_multiple_of(8));
        record.emit(&mut response.0[DATA_OFFSET..]);
        response.0.into()
    }

    /// It repeats the request's record.
    pub fn refusal(&self, status: Status) -> Vec<u8> {
        let mut response = self.response(status, 0);
        response.0[DATA_OFFSET..].copy_from_slice(&self.mad.0[DATA_OFFSET..]);
        response.0.into()
    }

    fn table<R: Record>(&self, records: impl Iterator<Item = R>) -> Vec<u8> {
        let headers =
            self.response(Status::SUCCESS, R::STRIDE).with(&RmppHeader::new(RmppType::DATA));
        let mut message = headers.0[..DATA_OFFSET].to_vec();
        for record in records {
            let start = message.len();
            if start > LONGEST_TABLE {
                return self.refusal(status::NO_RESOURCES);
            }
            message.resize(start + R::STRIDE, 0);
            record.emit(&mut message[start..]);
        }
        message
    }

    fn response(&self, status: Status, stride: usize) -> Mad {
        let header = SaHeader {
            sm_key: 0,
            attribute_offset: (stride / 8) as u16,
            component_mask: self.mask,
        };
        Mad::new(self.header.response(status)).with(&header)
    }
}

/// What a query asks of an MTU, a rate or a packet's life.
#[derive(Clone, Copy)]
pub struct Wish {
    selector: Selector,
    value: u32,
}

impl Wish {
    /// In a mask, the selector's bit comes just before `value_bit`. A value alone means "exactly".
    pub fn new(mask: u64, value_bit: u64, selector: Selector, value: impl Into<u32>) -> Self {
        let selector = match (mask & value_bit, mask & value_bit >> 1) {
            (0, _) => Selector::BEST,
            (_, 0) => Selector::EXACTLY,
            _ => selector,
        };
        Self { selector, value: value.into() }
    }

    pub fn admits(self, offered: impl Into<u32>) -> bool {
        self.selector.admits(offered.into(), self.value)
    }
}
