//! Fills the switches' linear forwarding tables. Only the blocks that differ are written.

use rustc_hash::FxHashMap;
use softib_subnet::shortest_paths::{ShortestPaths, Switch};

use super::Manager;
use super::jobs::Task;
use super::stages::Stage;
use crate::model::{Model, Place};

pub struct Routing {
    paths: ShortestPaths,
    /// The position of the next switch; one beyond the last stands for the multicast tables.
    next: usize,
    switches: usize,
}

impl Routing {
    pub fn has_more(&self) -> bool {
        self.next <= self.switches
    }
}

impl Manager {
    pub(super) fn begin_routing(&mut self) -> Stage {
        let model = &mut self.model;
        let mut switches: Vec<_> =
            model.end_ports().filter(|place| model.node(*place).is_switch()).collect();
        switches.sort_by_key(|place| model.lid(*place));
        let positions: FxHashMap<_, _> = switches.iter().map(|place| place.node).zip(0..).collect();
        let paths = ShortestPaths::new(
            switches.iter().map(|place| survey(model, *place, &positions)).collect(),
        );
        let routing = Routing { paths, next: 0, switches: switches.len() };
        model.switches = switches;
        self.old_tables.clear();
        Stage::Route(routing)
    }

    /// Tells whether there was anything left to plan.
    pub(super) fn plan_next_switch(&mut self, routing: &mut Routing) -> bool {
        if !routing.has_more() {
            return false;
        }
        match self.model.switches.get(routing.next) {
            Some(&switch) => {
                self.plan_linear_table(switch, routing.paths.table(routing.next), routing)
            }
            None => self.plan_all_groups(),
        }
        routing.next += 1;
        true
    }

    fn plan_linear_table(&mut self, switch: Place, table: Vec<[u8; 64]>, routing: &Routing) {
        let node = &mut self.model.nodes[switch.node];
        let old = std::mem::replace(&mut node.tables.linear, table);
        let is_known = std::mem::replace(&mut node.tables.written, true);
        let differs =
            |block: &usize| !is_known || old.get(*block) != node.tables.linear.get(*block);
        let blocks: Vec<_> = (0..node.tables.linear.len()).filter(differs).collect();
        let old_top = std::mem::replace(&mut node.switch.linear_table_top, routing.paths.top());

        blocks
            .into_iter()
            .for_each(|block| self.plan(switch, Task::WriteLinear { block: block as u16 }));
        if old_top != routing.paths.top() {
            self.plan(switch, Task::WriteSwitch);
        }
        if !is_known {
            self.distrust_multicast_table(switch);
        }
    }
}

fn survey(model: &Model, place: Place, positions: &FxHashMap<usize, usize>) -> Switch {
    let mut switch = Switch { neighbors: Vec::new(), destinations: vec![(0, model.lid(place))] };
    for exit in model.places_of(place.node) {
        let Some(peer) = model[exit].peer else { continue };
        match positions.get(&peer.node) {
            Some(position) => switch.neighbors.push((exit.port, *position)),
            None => switch.destinations.push((exit.port, model.lid(peer))),
        }
    }
    switch.destinations.retain(|(_, lid)| lid.is_unicast());
    switch
}
