//! Answers one DNS query.

use hickory_proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::{A, CNAME, PTR, SOA, SRV};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use hickory_proto::serialize::binary::{BinEncodable, BinEncoder};
use muster_services::addresses::CLUSTER_DOMAIN;
use muster_services::{Lookup, Record as Entry, Zone};

use super::feed::SharedTables;
use super::upstream::{LARGEST_DATAGRAM, Transport, Upstream};

const TIME_TO_LIVE: u32 = 5;
const LONGEST_ALIAS_CHAIN: usize = 8;

pub struct Resolver {
    pub tables: SharedTables,
    pub upstream: Upstream,
}

/// A reply as far as the cluster's zone can give it.
pub struct Draft {
    reply: Message,
    /// The name that the host's resolvers must look up: the one asked for, or the end of its aliases.
    foreign: Option<Name>,
    size_limit: u16,
    transport: Transport,
}

fn absolute(name: &str) -> Option<Name> {
    Name::from_labels(name.split('.').map(str::as_bytes)).ok()
}

fn lookup(zone: &Zone, name: &Name) -> Lookup {
    let labels: Vec<String> = name.iter().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect();
    zone.lookup(&labels.iter().map(String::as_str).collect::<Vec<_>>())
}

fn records(name: &Name, entries: &[Entry], wanted: RecordType) -> Vec<Record> {
    let data = entries.iter().filter_map(|entry| match entry {
        Entry::Address(address) => Some(RData::A(A(*address))),
        Entry::Alias(target) => Some(RData::CNAME(CNAME(absolute(target)?))),
        Entry::Pointer(target) => Some(RData::PTR(PTR(absolute(target)?))),
        Entry::Server { target, port } => Some(RData::SRV(SRV::new(0, 100, *port, absolute(target)?))),
    });
    let data =
        data.filter(|data| wanted == RecordType::ANY || [wanted, RecordType::CNAME].contains(&data.record_type()));
    let mut records: Vec<_> = data.map(|data| Record::from_rdata(name.clone(), TIME_TO_LIVE, data)).collect();
    // Most clients take the first address.
    fastrand::shuffle(&mut records);
    records
}

/// It tells caches how long to remember that something is missing.
fn start_of_authority() -> Option<Record> {
    let within = |host: &str| absolute(&format!("{host}.{CLUSTER_DOMAIN}"));
    let data = SOA::new(within("ns.dns")?, within("hostmaster")?, 1, 7200, 1800, 86400, TIME_TO_LIVE);
    Some(Record::from_rdata(absolute(CLUSTER_DOMAIN)?, TIME_TO_LIVE, RData::SOA(data)))
}

impl Draft {
    fn fill(&mut self, zone: &Zone, query: &Query) -> ResponseCode {
        let mut name = query.name.clone();
        for _ in 0..LONGEST_ALIAS_CHAIN {
            let found = match lookup(zone, &name) {
                Lookup::Found(entries) => Some(records(&name, &entries, query.query_type)),
                Lookup::Missing => None,
                Lookup::Foreign => {
                    self.foreign = Some(name);
                    return ResponseCode::NoError;
                }
            };
            self.reply.metadata.authoritative = true;
            let code = if found.is_some() { ResponseCode::NoError } else { ResponseCode::NXDomain };
            let found = found.unwrap_or_default();
            self.reply.authorities.extend(found.is_empty().then(start_of_authority).flatten());
            let mut alias = None;
            for record in &found {
                match &record.data {
                    RData::CNAME(target) if query.query_type != RecordType::CNAME => alias = Some(target.0.clone()),
                    RData::SRV(server) => {
                        if let Lookup::Found(entries) = lookup(zone, &server.target) {
                            let addresses = records(&server.target, &entries, RecordType::A);
                            self.reply.additionals.extend(addresses);
                        }
                    }
                    _ => {}
                }
            }
            self.reply.additionals.dedup();
            self.reply.answers.extend(found);
            let Some(alias) = alias else { return code };
            name = alias;
        }
        ResponseCode::ServFail
    }

    pub fn needs_upstream(&self) -> bool {
        self.foreign.is_some()
    }

    pub fn fail(mut self, code: ResponseCode) -> Option<Vec<u8>> {
        self.reply.metadata.response_code = code;
        self.encode()
    }

    /// What does not fit is left out, and the reply marked as truncated.
    pub fn encode(self) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut bytes);
        encoder.set_max_size(self.size_limit);
        self.reply.emit(&mut encoder).ok()?;
        Some(bytes)
    }
}

impl Resolver {
    /// `None` for what is not a query, and gets no reply.
    pub fn draft(&self, request: &[u8], transport: Transport) -> Option<Draft> {
        let request = Message::from_vec(request).ok().filter(|own| own.metadata.message_type == MessageType::Query)?;
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        reply.metadata = Metadata::response_from_request(&request.metadata);
        reply.metadata.recursion_available = true;
        reply.queries.extend(request.queries.first().cloned());
        reply.edns = request.edns.as_ref().map(|_| Edns::new().set_max_payload(LARGEST_DATAGRAM as u16).clone());
        let size_limit =
            if transport == Transport::Tcp { u16::MAX } else { request.max_payload().min(LARGEST_DATAGRAM as u16) };
        let mut draft = Draft { reply, foreign: None, size_limit, transport };
        draft.reply.metadata.response_code = match (request.queries.as_slice(), &*self.tables.read()) {
            _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            ([query], _) if query.query_class != DNSClass::IN => ResponseCode::Refused,
            ([query], Some(tables)) => draft.fill(&tables.zone, query),
            // Saying that a name is missing would be remembered.
            ([_], None) => ResponseCode::ServFail,
            _ => ResponseCode::FormErr,
        };
        Some(draft)
    }

    /// Finishes a draft, with the host's resolvers if it needs them.
    pub async fn complete(&self, request: &[u8], mut draft: Draft) -> Option<Vec<u8>> {
        let Some(name) = draft.foreign.take() else { return draft.encode() };
        if draft.reply.answers.is_empty() {
            return self.upstream.ask(request, draft.transport).await.or_else(|| draft.fail(ResponseCode::ServFail));
        }
        let mut onward = Message::new(fastrand::u16(..), MessageType::Query, OpCode::Query);
        onward.metadata.recursion_desired = true;
        onward.edns = draft.reply.edns.clone();
        onward.add_query(Query::query(name, draft.reply.queries.first()?.query_type));
        // Without an answer from there, the alias alone is still true.
        let answer = self.upstream.ask(&onward.to_vec().ok()?, draft.transport).await;
        if let Some(answer) = answer.and_then(|bytes| Message::from_vec(&bytes).ok()) {
            draft.reply.metadata.truncation = answer.metadata.truncation;
            draft.reply.answers.extend(answer.answers);
        }
        draft.encode()
    }
}
