//! Where an event's key comes from.

use quote::ToTokens;
use syn::{
    Data, DataEnum, DeriveInput, Error, Expr, ExprLit, ExprPath, Field, Fields, Ident, Lit, Member, Meta,
    Token, Type, ext::IdentExt, punctuated::Punctuated,
};

use super::attribute;

pub(super) enum Key<'a> {
    /// The marked field of a struct, or of each variant that has fields.
    Fields(Vec<KeyField<'a>>),
    Function(&'a ExprPath),
}

pub(super) struct KeyField<'a> {
    pub variant: Option<&'a Ident>,
    pub member: Member,
    pub ty: &'a Type,
    /// The name that serde starts from, which outlives a renaming in Rust alone.
    name: String,
    mark: &'a Meta,
}

impl<'a> Key<'a> {
    pub(super) fn find(input: &'a DeriveInput, function: Option<&'a ExprPath>) -> syn::Result<Option<Self>> {
        let fields = match &input.data {
            Data::Struct(data) => Vec::from_iter(marked_field(None, &data.fields)?),
            Data::Enum(data) => marked_in_variants(data)?,
            Data::Union(data) => {
                return Err(Error::new_spanned(data.union_token, "a union cannot be an event: use an enum"));
            }
        };
        if let (Data::Struct(data), Some(name)) =
            (&input.data, function.and_then(|path| path.path.get_ident()))
            && data.fields.iter().any(|field| field.ident.as_ref() == Some(name))
        {
            let message =
                format!("`key` takes a function: to use the field `{name}`, put `#[event(key)]` on it");
            return Err(Error::new(name.span(), message));
        }
        match (fields.first(), function) {
            (Some(field), Some(_)) => {
                let message = "an event has one key: remove this mark, or `key = ..` from the type";
                Err(Error::new_spanned(field.mark, message))
            }
            (Some(_), None) => Ok(Some(Self::Fields(fields))),
            (None, function) => Ok(function.map(Self::Function)),
        }
    }

    /// How the lock file names this key. The order of variants, and a function's name, are no part of it.
    pub(super) fn description(&self) -> String {
        let Self::Fields(fields) = self else { return "a function".into() };
        let mut names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        names.sort_unstable();
        names.join(", ")
    }
}

fn marked_in_variants(data: &DataEnum) -> syn::Result<Vec<KeyField<'_>>> {
    let mut marked = Vec::new();
    let mut unmarked = None;
    for variant in &data.variants {
        if let Some(misplaced) = attribute::events(&variant.attrs).next() {
            let message = "a variant takes no `#[event]`: put `#[event(key)]` on one of its fields";
            return Err(Error::new_spanned(&misplaced.meta, message));
        }
        match marked_field(Some(&variant.ident), &variant.fields)? {
            Some(field) => marked.push(field),
            None if variant.fields.is_empty() => {}
            None => unmarked = unmarked.or(Some(&variant.ident)),
        }
    }
    match unmarked {
        Some(variant) if !marked.is_empty() => {
            let message = "this variant would not be ordered with the others: put `#[event(key)]` on one of \
                           its fields, or name a function on the type with `#[event(key = Self::id)]`";
            Err(Error::new(variant.span(), message))
        }
        _ => Ok(marked),
    }
}

fn marked_field<'a>(variant: Option<&'a Ident>, fields: &'a Fields) -> syn::Result<Option<KeyField<'a>>> {
    let mut found = None;
    for (field, member) in fields.iter().zip(fields.members()) {
        for attribute in attribute::events(&field.attrs) {
            let mark = &attribute.meta;
            if !attribute.parse_args::<Ident>().is_ok_and(|word| word == "key") {
                let message = "a field takes only `#[event(key)]`: other arguments go on the type";
                return Err(Error::new_spanned(mark, message));
            }
            if found.is_some() {
                let message = "an event has one key: remove this mark, or combine the fields in a function \
                               and name it on the type with `#[event(key = Self::id)]`";
                return Err(Error::new_spanned(mark, message));
            }
            let name = serde_rename(field).unwrap_or_else(|| match &member {
                Member::Named(name) => name.unraw().to_string(),
                Member::Unnamed(index) => index.to_token_stream().to_string(),
            });
            found = Some(KeyField { variant, member: member.clone(), ty: &field.ty, name, mark });
        }
    }
    Ok(found)
}

/// Malformed attributes are serde's to report.
fn serde_rename(field: &Field) -> Option<String> {
    let lists = field.attrs.iter().filter(|attribute| attribute.path().is_ident("serde"));
    let parsed =
        lists.filter_map(|list| list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok());
    parsed.flatten().find_map(|argument| match argument {
        Meta::NameValue(pair) if pair.path.is_ident("rename") => match pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) => Some(name.value()),
            _ => None,
        },
        _ => None,
    })
}
