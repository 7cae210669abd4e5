//! Follows one partition outside any group, on a thread that ends when nobody listens.

use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::reader::Reader;
use super::{Broker, Cluster, Followed, OffsetSpec};
use crate::position::{Offset, Partition};
use crate::{Error, Result};

const MESSAGES_AHEAD: usize = 64;

impl Cluster {
    pub(super) async fn start_following(&self, log: &Partition, from: Offset) -> Result<Receiver<Result<Followed>>> {
        let (partitions, settings) = (vec![log.clone()], self.settings.clone());
        let (ends, (sender, receiver)) = (self.offsets(&partitions, OffsetSpec::End).await?, channel(MESSAGES_AHEAD));
        let follow = move || {
            if let Err(error) =
                Reader::new(&settings, partitions, &[from], &ends).and_then(|reader| pass_on(reader, &sender))
            {
                sender.blocking_send(Err(error)).ok();
            }
        };
        std::thread::Builder::new().name("follow".into()).spawn(follow).map_err(Error::io("starting a thread"))?;
        Ok(receiver)
    }
}

fn pass_on(mut reader: Reader, to: &Sender<Result<Followed>>) -> Result<()> {
    let (mut has_caught_up, send) = (false, |followed| drop(to.blocking_send(Ok(followed))));
    while !to.is_closed() {
        if reader.is_at_end() && !std::mem::replace(&mut has_caught_up, true) {
            send(Followed::CaughtUp);
        }
        reader.read(|_, record| {
            send(Followed::Record(record.offset, record.value.unwrap_or_default().to_vec()));
            Ok(())
        })?;
    }
    Ok(())
}
