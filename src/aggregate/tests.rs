use super::*;
use crate::config::Fraction;
use crate::spill::Scratch;

fn numbers(texts: &[&str]) -> Vec<Operand> {
    texts.iter().map(|text| Operand::Number(Number::parse(text).unwrap())).collect()
}

fn amounts(texts: &[&str]) -> Vec<Operand> {
    texts.iter().map(|text| Operand::Amount(Amount::parse(text).unwrap())).collect()
}

/// Folds `operands` in groups, each of which goes through the wire format before it is merged.
fn result(function: Function, operands: &[Operand], group: usize) -> String {
    let mut total = Accumulator::new(function);
    for operands in operands.chunks(group) {
        let mut part = Accumulator::new(function);
        for operand in operands {
            part.add(operand, Time::MIN);
        }
        total.absorb(postcard::from_bytes(&postcard::to_stdvec(&part).unwrap()).unwrap());
    }
    let mut json = String::new();
    total.write(function, &mut ItemSets::default(), &mut json);
    json
}

#[test]
fn sums_neither_wrap_nor_drift() {
    for group in 1..4 {
        let sum = |texts: &[&str]| result(Function::Sum, &amounts(texts), group);
        assert_eq!(sum(&["9223372036854775807", "9223372036854775807", "1"]), "18446744073709551615");
        assert_eq!(sum(&["18446744073709551615"; 3]), "55340232221128654845");
        assert_eq!(sum(&["0.1"; 10]), "1");
        assert_eq!(sum(&["1e100", "0.25", "-1e100", "2"]), "2.25");
        assert_eq!(sum(&["9007199254740993", "1e-30"]), "9007199254740993");
        assert_eq!(sum(&["1e-30", "1e-30"]), "2e-30");
        assert_eq!(sum(&["0.1", "0.2"]), "0.3");
        assert_eq!(sum(&["1000000000000", "0.000000000000000001", "-0.5"]), "999999999999.500000000000000001");
        assert_eq!(result(Function::Mean, &amounts(&["0.1", "0.2", "0.3"]), group), "0.2");
    }
}

#[test]
fn decimals_add_up_as_their_digits_do_however_they_are_grouped() {
    let random = &mut fastrand::Rng::with_seed(1);
    let written = |units: i128| {
        let (sign, size) = (if units < 0 { "-" } else { "" }, units.abs());
        let text = format!("{sign}{}.{:018}", size / 10_i128.pow(18), size % 10_i128.pow(18));
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    for _ in 0..300 {
        let term = |_| random.i128(-1_000_000_000..1_000_000_000) * 10_i128.pow(random.u32(0..25));
        let terms: Vec<i128> = (0..40).map(term).collect();
        let texts: Vec<String> = terms.iter().copied().map(written).collect();
        let operands = amounts(&texts.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(result(Function::Sum, &operands, random.usize(1..40)), written(terms.iter().sum()));
    }
}

#[test]
fn no_values_give_null_as_in_sql() {
    let quantile = Function::Quantile { q: Fraction::new(0.5), sketch: None };
    for function in [Function::Sum, Function::Min, Function::Max, Function::Mean, quantile] {
        assert_eq!(result(function, &[Operand::Missing], 1), "null");
    }
    assert_eq!(result(Function::Top { k: 3 }, &[Operand::Missing], 1), "[]");
}

#[test]
fn quantiles_take_the_value_at_the_rank_below() {
    let at = |q, texts: &[&str]| result(Function::Quantile { q: Fraction::new(q), sketch: None }, &numbers(texts), 2);
    assert_eq!(at(0.5, &["40", "10", "30", "20"]), "20");
    assert_eq!(at(0.9, &["1", "3", "5", "9"]), "5");
}

#[test]
fn sketches_keep_their_stated_error_however_they_are_grouped() {
    let sketch = Some(Fraction::new(0.01));
    for count in [10_u32, 700, 5000, 60_000] {
        let items: Vec<_> = (0..count).map(|item| Operand::Text(item.to_string().into())).collect();
        let values: Vec<_> =
            (0..count).map(|value| Operand::sample(f64::from(value).into(), Some(Bins::new(sketch)))).collect();
        let p95 = Function::Quantile { q: Fraction::new(0.95), sketch };
        for (function, operands, exact, error) in
            [(Function::Distinct { sketch }, items, count, 0.03), (p95, values, (count - 1) * 95 / 100, 0.01)]
        {
            let whole = result(function, &operands, usize::MAX);
            assert_eq!(whole, result(function, &operands, 333));
            assert!((whole.parse::<f64>().unwrap() / f64::from(exact) - 1.0).abs() <= error, "{whole} for {exact}");
        }
    }
}

#[test]
fn a_bin_holds_its_values_and_its_middle_is_near_them() {
    let bins = Bins::new(Some(Fraction::new(0.01)));
    let values = [-1e200, -3.7, -1.0, 0.0, 1e-9, 0.999, 1.0, 1.02, 250.0, 1e288];
    assert!(values.map(|value| bins.of(value)).is_sorted_by(|a, b| a < b));
    for value in values {
        let (least, most) = bins.bounds(bins.of(value));
        assert!((least..=most).contains(&value));
        assert!((bins.middle(bins.of(value)) - value).abs() <= 0.01 * value.abs());
    }
}

#[test]
fn a_deviation_loses_no_digit_of_large_close_numbers_and_never_depends_on_the_grouping() {
    for group in 1..5 {
        let deviation = |texts: &[&str]| result(Function::Stddev, &amounts(texts), group);
        assert_eq!(deviation(&["7"]), "null");
        assert_eq!(deviation(&["1", "2", "3"]), "1");
        assert_eq!(deviation(&["1700000000000.25", "1700000000000.5", "1700000000000.75"]), "0.25");
        assert_eq!(deviation(&["18446744073709551611", "18446744073709551613", "18446744073709551615"]), "2");
        assert_eq!(deviation(&["9000000000000000001"; 9]), "0");
        assert_eq!(deviation(&["1", "1.000000000000000001", "1.000000000000000002"]), "1e-18");
        for (values, exact) in [(["-1e280", "0", "1e280"], 1e280), (["1e-200", "2e-200", "3e-200"], 1e-200)] {
            assert!((deviation(&values).parse::<f64>().unwrap() / exact - 1.0).abs() < 1e-15, "{values:?}");
        }
    }
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (size, places) = (random.u32(1..63), random.usize(0..18));
        let text = |_| format!("{}.{:0places$}", random.i64(..) >> size, random.u64(..10_u64.pow(places as u32)));
        let texts: Vec<_> = (0..12).map(text).collect();
        let operands = amounts(&Vec::from_iter(texts.iter().map(String::as_str)));
        assert_eq!(result(Function::Stddev, &operands, 12), result(Function::Stddev, &operands, 5), "{texts:?}");
    }
}

#[test]
fn items_on_disk_give_what_they_give_in_memory() {
    let quantile = |q| Function::Quantile { q: Fraction::new(q), sketch: None };
    let (distinct, weighted) = (Function::Distinct { sketch: None }, Function::WeightedTop { k: 3 });
    for (seed, function) in
        (0..).zip([distinct, Function::Top { k: 3 }, weighted, quantile(0.0), quantile(0.5), quantile(1.0)])
    {
        let (random, scratch, sets) =
            (&mut fastrand::Rng::with_seed(seed), Scratch::default(), &mut ItemSets::default());
        let operand = |random: &mut fastrand::Rng| {
            let (number, base) = (random.i64(-150..150), random.choice([0, 0, 1 << 62, -1 << 62]).unwrap());
            let (item, weight) =
                (number.to_string().repeat(10).into(), Decimal::parse(&random.i8(-3..4).to_string(), 0));
            match function {
                Function::Quantile { .. } if random.bool() => Operand::Number((number as f64 / 8.0).into()),
                Function::Quantile { .. } => Operand::Number((base + number).into()),
                Function::WeightedTop { .. } => Operand::Weighted(item, weight.unwrap()),
                _ => Operand::Text(item),
            }
        };
        let (mut plain, mut spilled) = (Accumulator::new(function), Accumulator::new(function));
        for step in 0..300 {
            let mut part = Accumulator::new(function);
            (0..random.u8(..6)).for_each(|_| _ = part.add(&operand(random), Time::MIN));
            plain.merge(&part);
            // Some parts are sessions that have items on disk themselves.
            if random.u8(..20) == 0 {
                part.shed(sets);
                sets.write(&scratch);
            }
            spilled.absorb(part);
            if random.u8(..5) == 0 {
                spilled.shed(sets);
                spilled = postcard::from_bytes(&postcard::to_stdvec(&spilled).unwrap()).unwrap();
            }
            sets.write(&scratch);
            sets.merge_step(&scratch);
            if random.bool() {
                let (mut expected, mut found) = (String::new(), String::new());
                plain.write(function, sets, &mut expected);
                spilled.write(function, sets, &mut found);
                assert_eq!(found, expected, "step {step} of {function:?}");
            }
        }
        assert!(scratch.bytes() > 0 && sets.release(&[spilled]) && scratch.bytes() == 0);
    }
}
