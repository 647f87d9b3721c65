//! Shows the lock file those fields whose JSON may not tell all. Plain fields cost no compile time.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{Attribute, Data, DeriveInput, Field, Fields, Ident};

/// Types that are no more than their JSON, and those that hold such.
const PLAIN: &str =
    "Option Vec Box String str bool char Uuid f32 f64 u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize";
/// What a type's attributes do to all of its fields.
const CONVERTING: [&str; 4] = ["from", "try_from", "into", "default"];

/// A call on `Derived`, if one is needed.
pub(super) fn of(input: &DeriveInput, private: &TokenStream) -> Option<TokenStream> {
    // Its fields cannot be borrowed.
    if words_in(&input.attrs, "repr").any(|word| word == "packed") {
        return None;
    }
    let is_converted = words_in(&input.attrs, "serde").any(|word| CONVERTING.contains(&&*word));
    let arm = |variant: Option<&Ident>, fields: &Fields| {
        let telling =
            fields.iter().zip(fields.members()).filter(|(field, _)| is_converted || may_tell_more(field));
        let (members, names): (Vec<_>, Vec<_>) = telling
            .enumerate()
            .map(|(number, (_, member))| (member, format_ident!("__field{number}")))
            .unzip();
        let variant = variant.into_iter();
        (!members.is_empty())
            .then(|| quote!(Self #(::#variant)* { #(#members: #names,)* .. } => { #((&#private::Field(#names)).show(__seen);)* }))
    };
    let arms = match &input.data {
        Data::Struct(data) => Vec::from_iter(arm(None, &data.fields)),
        Data::Enum(data) => {
            data.variants.iter().filter_map(|variant| arm(Some(&variant.ident), &variant.fields)).collect()
        }
        Data::Union(_) => Vec::new(),
    };
    (!arms.is_empty()).then(|| {
        quote! {
            .inspected_by(|__event, __seen| {
                #[allow(unused_imports)]
                use #private::{Hidden as _, Visible as _};
                #[allow(clippy::needless_borrow, clippy::single_match)]
                match __event {
                    #(#arms)*
                    #[allow(unreachable_patterns)]
                    _ => {}
                }
            })
        }
    })
}

fn may_tell_more(field: &Field) -> bool {
    let attributes = Vec::from_iter(words_in(&field.attrs, "serde"));
    let is_plain = words(&field.ty).iter().all(|word| PLAIN.split(' ').any(|plain| plain == word));
    !attributes.iter().any(|word| word == "skip" || word == "skip_deserializing")
        && (!attributes.is_empty() || !is_plain)
}

fn words_in<'a>(attributes: &'a [Attribute], name: &'a str) -> impl Iterator<Item = String> + 'a {
    attributes
        .iter()
        .filter(move |attribute| attribute.path().is_ident(name))
        .flat_map(|attribute| words(&attribute.meta))
}

fn words(tokens: &impl ToTokens) -> Vec<String> {
    let words = |token| match token {
        proc_macro2::TokenTree::Ident(word) => vec![word.to_string()],
        proc_macro2::TokenTree::Group(group) => words(&group.stream()),
        _ => Vec::new(),
    };
    tokens.to_token_stream().into_iter().flat_map(words).collect()
}
