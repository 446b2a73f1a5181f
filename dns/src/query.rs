//! Reads a DNS query: one question and an optional EDNS record. Nothing else in a message is ever passed on.

use outgate_policy::Name;

/// A well-formed query.
pub struct Query<'a> {
    pub id: u16,
    pub flags: u16,
    /// The question as it was sent, which the response repeats with its letter case.
    pub question: &'a [u8],
    pub record_type: u16,
    /// The size of response that the client takes, if it speaks EDNS.
    pub edns: Option<u16>,
}

/// A message that cannot be answered as asked.
pub enum Unusable<'a> {
    /// Not a query at all. Answering could start a loop between two servers.
    Ignored,
    /// What is known of it, and the response code for it.
    Rejected(Query<'a>, u16),
}

const FORMERR: u16 = 1;
const NOTIMP: u16 = 4;
const BADVERS: u16 = 16;
const CLASS_IN: u16 = 1;
pub(crate) const OPT: u16 = 41;

impl<'a> Query<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, Unusable<'a>> {
        let mut rest = message;
        let mut header = [0; 6];
        for field in &mut header {
            *field = number(&mut rest).ok_or(Unusable::Ignored)?;
        }
        let [id, flags, questions, answers, authorities, additionals] = header;
        if flags & 0x8000 != 0 {
            return Err(Unusable::Ignored);
        }
        let mut query = Self { id, flags, question: &[], record_type: 0, edns: None };
        let code = if flags & 0x7800 != 0 {
            NOTIMP
        } else if (questions, answers, authorities) != (1, 0, 0) || additionals > 1 {
            FORMERR
        } else {
            query.read_body(rest, additionals == 1).unwrap_or(FORMERR)
        };
        if code == 0 { Ok(query) } else { Err(Unusable::Rejected(query, code)) }
    }

    /// The response code that the rest of the message calls for, or none if it is malformed.
    fn read_body(&mut self, body: &'a [u8], has_edns: bool) -> Option<u16> {
        let mut rest = body;
        // The first name in a message has nothing before it to point at, so a compression pointer is an error.
        while let length @ 1.. = *rest.split_off_first()? {
            rest.split_off(..usize::from(length)).filter(|_| length < 64)?;
        }
        if body.len() - rest.len() > 255 {
            return None;
        }
        let (record_type, class) = (number(&mut rest)?, number(&mut rest)?);
        (self.question, self.record_type) = (body.get(..body.len() - rest.len())?, record_type);
        if has_edns {
            if (*rest.split_off_first()?, number(&mut rest)?) != (0, OPT) {
                return None;
            }
            let (size, version, _flags, length) =
                (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
            rest.split_off(..usize::from(length))?;
            self.edns = Some(size);
            if version & 0xff != 0 {
                return Some(BADVERS);
            }
        }
        Some(if class == CLASS_IN { 0 } else { NOTIMP })
    }

    pub fn labels(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.question;
        std::iter::from_fn(move || {
            let length = usize::from(*rest.split_off_first()?);
            rest.split_off(..length).filter(|label| !label.is_empty())
        })
        .fuse()
    }

    pub fn name(&self) -> Option<Name> {
        Name::from_labels(self.labels()).ok()
    }
}

fn number(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?))
}
