//! Has the calls by which a running template pays its [`HostBudget`], and the instructions that make them.
//!
//! They keep two things true. Every list and mapping has been measured whole, so none is too large to print or too deep
//! to drop. And none is a lazy view of other views, whose depth and cost no measure could see.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::machinery::Instruction;
use minijinja::value::{Kwargs, Object, Rest, Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, filters};

use super::budget::{HostBudget, VALUE_BYTES};
use super::costs::Operation;

/// The variable that holds the budget. Its name has a space, so no template can write it.
pub const BUDGET: &str = "the budget";
const PAY_FOR_OPERANDS: &str = "pay-for-operands";
const PAY_FOR_RESULT: &str = "pay-for-result";
const MATERIALISE: &str = "materialise-result";
/// With this in place of a cache slot, MiniJinja looks a filter or a test up by its name.
const UNCACHED: u8 = u8::MAX;
/// MiniJinja charges one step for this much text.
const BYTES_PER_STEP: u64 = 64;

impl Object for HostBudget {}

impl Object for Operation {}

/// Gathers the operands into a list, has it paid for, and spreads it again. `count` is `None` if it is on the stack.
pub fn before(operation: Operation, count: Option<usize>) -> Vec<Instruction<'static>> {
    let mut guard = vec![
        Instruction::BuildList(count),
        Instruction::DupTop,
        Instruction::LoadConst(Value::from_object(operation)),
        Instruction::PerformTest(PAY_FOR_OPERANDS, Some(2), UNCACHED),
        Instruction::DiscardTop,
        Instruction::UnpackLists(1),
    ];
    if count.is_some() {
        guard.push(Instruction::DiscardTop);
    }
    guard
}

/// Has the value on top of the stack measured and paid for.
pub fn after() -> Vec<Instruction<'static>> {
    vec![Instruction::DupTop, Instruction::PerformTest(PAY_FOR_RESULT, Some(1), UNCACHED), Instruction::DiscardTop]
}

/// Does as [`after`] for a value that may be a lazy view, and replaces the view with a copy.
pub fn after_lazy() -> Vec<Instruction<'static>> {
    vec![Instruction::ApplyFilter(MATERIALISE, Some(1), UNCACHED)]
}

pub fn install(environment: &mut Environment) {
    environment.add_test(PAY_FOR_OPERANDS, pay_for_operands);
    environment.add_test(PAY_FOR_RESULT, pay_for_result);
    environment.add_filter(MATERIALISE, materialise_result);
    // MiniJinja's own versions of these give lazy views, also when `map` calls them.
    environment.add_filter("chain", chain);
    environment.add_filter("sum", sum);
    environment.add_filter("zip", zip);
}

fn pay_for_operands(state: &State, operands: &Value, operation: &Value) -> Result<bool, Error> {
    let operands = operands.downcast_object_ref::<Vec<Value>>().ok_or_else(misused)?;
    let operation = operation.downcast_object_ref::<Operation>().ok_or_else(misused)?;
    // Four of the guard's instructions cost a step, and an operand half a step to gather and half to spread.
    let budget = budget_for_guard(state, 5 + operands.len() as u64)?;
    operation.pay(&budget, operands)?;
    Ok(true)
}

fn pay_for_result(state: &State, result: &Value) -> Result<bool, Error> {
    let budget = budget_for_guard(state, 1)?;
    if result.as_object().is_some() {
        budget.spend_on(std::slice::from_ref(result))?;
    }
    Ok(true)
}

fn materialise_result(state: &State, result: Value) -> Result<Value, Error> {
    // MiniJinja charges a filter for the text that it takes, and for the text or the tuple that it gives.
    let charged_bytes = match result.as_str() {
        Some(text) => 2 * text.len() as u64,
        None if result.is_tuple() => VALUE_BYTES * result.len().unwrap_or(0) as u64,
        None => 0,
    };
    let budget = budget_for_guard(state, 1 + charged_bytes.div_ceil(BYTES_PER_STEP))?;
    materialise(&budget, result)
}

fn chain(state: &State, first: Value, others: Rest<Value>) -> Result<Value, Error> {
    materialise(&*budget_of(state)?, filters::chain(state, first, others)?)
}

fn zip(state: &State, first: Value, others: Rest<Value>) -> Result<Value, Error> {
    materialise(&*budget_of(state)?, filters::zip(state, first, others)?)
}

fn sum(
    state: &State,
    terms: Value,
    attribute: Option<&str>,
    start: Option<Value>,
    keywords: Kwargs,
) -> Result<Value, Error> {
    let budget = budget_of(state)?;
    let first_term = match &start {
        Some(start) => Some(start.clone()),
        None => keywords.peek::<Option<Value>>("start")?,
    };
    // A sum of texts or of lists is copied for each term.
    if first_term.is_some_and(|term| !term.is_number()) {
        let size = budget.spend_on(std::slice::from_ref(&terms))?;
        let copies = terms.len().map_or(size.values, |length| length as u64);
        budget.spend_work(size.bytes().saturating_mul(copies) / 2)?;
    }
    materialise(&budget, filters::sum(state, terms, attribute, start, keywords)?)
}

/// Copies the items of a view into a value that behaves the same, and pays for them.
fn materialise(budget: &HostBudget, view: Value) -> Result<Value, Error> {
    let kind = view.kind();
    if !matches!(kind, ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        return Ok(view);
    }
    // Measuring comes first, as a view may make each of its items afresh, and so larger than the view.
    budget.spend_on(std::slice::from_ref(&view))?;
    if view.is_tuple() {
        return Ok(view);
    }
    if kind == ValueKind::Map {
        let pairs = view.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten();
        return Ok(Value::from_object(BTreeMap::from_iter(pairs)));
    }
    let items = Vec::from_iter(view.try_iter()?);
    if kind == ValueKind::Seq {
        Ok(Value::from(items))
    } else if view.len().is_some() {
        Ok(Value::make_object_iterable(items, |items| Box::new(items.iter().cloned())))
    } else {
        // `loop.last` and printing show whether a view knows its length, so the copy must not know it either.
        Ok(Value::make_object_iterable(items, |items| {
            let mut items = items.iter().cloned();
            Box::new(std::iter::from_fn(move || items.next()))
        }))
    }
}

fn budget_for_guard(state: &State, guard_fuel: u64) -> Result<Arc<HostBudget>, Error> {
    let budget = budget_of(state)?;
    let (string_fuel, _) = state.fuel_levels().ok_or_else(misused)?;
    budget.excuse_guard(guard_fuel, string_fuel)?;
    Ok(budget)
}

fn budget_of(state: &State) -> Result<Arc<HostBudget>, Error> {
    state.lookup(BUDGET).and_then(|budget| budget.downcast_object()).ok_or_else(misused)
}

/// A template can reach a guard by giving its name to `select` or `map`.
fn misused() -> Error {
    Error::new(ErrorKind::InvalidOperation, "this is not for templates to call")
}
