//! The plugin's skills, so that their samples are doctests.

#![cfg(doctest)]

#[doc = include_str!("../plugin/skills/building-with-outlast/SKILL.md")]
mod building_with_outlast {}

#[doc = include_str!("../plugin/skills/writing-outlast-handlers/SKILL.md")]
mod writing_outlast_handlers {}
