//! Groups: the work that a thread holds back, to be queued as one. A lone call is a group of one.

use std::cell::RefCell;
use std::rc::Rc;
use std::thread::ThreadId;

use egpusim_cuda::{Context, Event, Op, Stream};
use egpusim_ffi::{Process, entry};

use super::communicator::Communicator;
use super::schedule::{self, Work};
use super::{Result, Status, insist};

/// One call whose arguments are good.
pub(super) struct Task {
    pub communicator: Rc<Communicator>,
    pub stream: Stream,
    pub work: Work,
}

struct Group {
    thread: ThreadId,
    depth: usize,
    /// Or the first failure.
    tasks: Result<Vec<Task>>,
}

#[derive(Default)]
struct Groups(RefCell<Vec<Group>>);

/// Looks at the calling thread's group, if it has one open.
fn with_group<T>(process: &Process, look: impl FnOnce(&mut Group) -> T) -> Option<T> {
    let (groups, thread) = (process.extension::<Groups>(), std::thread::current().id());
    let mut groups = groups.0.borrow_mut();
    groups.iter_mut().find(|group| group.thread == thread).map(look)
}

fn is_open(process: &Process) -> bool {
    with_group(process, |_| ()).is_some()
}

/// Leaves a failure for the end of the group to report, if one is open.
pub(super) fn defer(process: &Process, outcome: Result) -> Result {
    match outcome {
        Err(failure) if is_open(process) => {
            with_group(process, |group| group.tasks.is_ok().then(|| group.tasks = Err(failure)));
            Ok(())
        }
        outcome => outcome,
    }
}

/// Queues a task now, or when the group ends. A bad one spoils its group.
pub(super) async fn submit(process: &Process, task: Result<Task>) -> Result {
    if !is_open(process) {
        return queue(vec![task?]).await;
    }
    let task = task.inspect_err(|failure| _ = defer(process, Err(failure.status.into())))?;
    with_group(process, |group| group.tasks.as_mut().map(|tasks| tasks.push(task)).is_ok());
    Ok(())
}

#[entry(ncclGroupStart)]
fn start(process: &Process) -> Result {
    if with_group(process, |group| group.depth += 1).is_none() {
        let group = Group { thread: std::thread::current().id(), depth: 1, tasks: Ok(Vec::new()) };
        process.extension::<Groups>().0.borrow_mut().push(group);
    }
    Ok(())
}

#[entry(ncclGroupEnd)]
async fn end(process: &Process) -> Result {
    let was_open = with_group(process, |group| group.depth -= 1).is_some();
    insist(was_open, Status::InvalidUsage, "a group ends that never started")?;
    let groups = process.extension::<Groups>();
    let ended = groups.0.borrow_mut().extract_if(.., |group| group.depth == 0).next();
    match ended {
        Some(group) => queue(group.tasks?).await,
        None => Ok(()),
    }
}

/// Queues nothing unless every GPU's share can be queued.
async fn queue(mut tasks: Vec<Task>) -> Result {
    let mut shares = Vec::new();
    while let Some(context) = tasks.first().map(|task| task.communicator.context.clone()) {
        let share: Vec<_> = tasks.extract_if(.., |it| it.communicator.context == context).collect();
        for task in &share {
            task.communicator.exchange.status()?;
            let is_whole = !task.communicator.exchange.is_broken();
            insist(is_whole, Status::RemoteError, "another rank has aborted")?;
        }
        shares.push((context, schedule::plan(&share)?, share));
    }
    for (context, op, share) in shares {
        queue_share(&context, op, &share).await?;
    }
    Ok(())
}

/// The first task's stream does the work, after the other streams' and before their next.
async fn queue_share(context: &Context, op: Op, share: &[Task]) -> Result {
    let lead = &share[0].stream;
    let others = || share.iter().map(|task| &task.stream).filter(|&stream| stream != lead);
    for other in others() {
        context.wait_event(lead, &mark(context, other).await?).await?;
    }
    let to_order = if lead.is_capturing() { &[] } else { share };
    for task in to_order {
        let latest = task.communicator.latest.borrow().clone();
        if let Some((_, event)) = latest.filter(|(stream, _)| stream != lead) {
            context.wait_event(lead, &event).await?;
        }
    }
    context.enqueue(lead, op).await?;
    let done = mark(context, lead).await?;
    for task in to_order {
        task.communicator.latest.replace(Some((lead.clone(), done.clone())));
    }
    for other in others() {
        context.wait_event(other, &done).await?;
    }
    Ok(())
}

async fn mark(context: &Context, stream: &Stream) -> Result<Event> {
    let event = Event::untimed();
    context.record(stream, &event).await?;
    Ok(event)
}
