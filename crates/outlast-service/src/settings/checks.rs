//! Values that are well written and still cannot be used. Each is tried alone, so that the error
//! can say where it came from.

use outlast::{
    Agent, Budget, Error, Result,
    http::{Access, Proxy, base_url},
    model::ProviderModel,
    search::Meaning,
};

use super::{Settings, token};
use crate::{agent::profile::Guardrail, demo::Demo, model::Models, telegram::Bot};

impl Settings {
    pub(crate) fn check(&self, models: &Models) -> Result<()> {
        let origins = &self.origins;
        origins.within("max_output_tokens", self.max_output_tokens, 1024..=64_000)?;
        for (key, url) in [
            ("restate", &self.restate),
            ("restate_admin", &self.restate_admin),
            ("advertise", &self.advertise),
        ] {
            origins.blame(key, url.as_deref().map(base_url).transpose())?;
        }
        Bot::new(&self.telegram)?;
        let mut guardrails = self.guardrails.clone().unwrap_or_default();
        origins.blame("guardrails", Guardrail::check_all(&mut guardrails))?;

        let money = self.max_dollars.into_iter().fold(Budget::new(), Budget::dollars);
        origins.blame("max_dollars", money.check())?;
        if let Some(tokens) = self.context_window {
            origins.blame("context_window", Agent::builder(Demo).context_window(tokens).build())?;
        }
        let prices = self.prices.clone().unwrap_or_default();
        for (name, price) in &prices {
            origins.blame("prices", Agent::builder(Demo).price(name, *price).build())?;
        }
        for (key, name) in self.chat_models(models) {
            let model = origins.blame(key, models.get(name))?;
            if self.max_dollars.is_some() && model.price().is_none() && !prices.contains_key(name) {
                return Err(Error::bad_request(format!(
                    "{} limits dollars, but `{name}` has no known price; give it one under [prices]",
                    origins.of("max_dollars")
                )));
            }
        }
        Ok(())
    }

    /// Each model that answers in words, with the key that names it.
    pub(crate) fn chat_models<'a>(&'a self, models: &'a Models) -> Vec<(&'static str, &'a str)> {
        let fallbacks = self.fallback.iter().flatten().map(|name| ("fallback", name.trim()));
        let others = [
            ("compactor_model", &self.compactor_model),
            ("guardrail_model", &self.guardrail_model),
        ];
        let others = others.into_iter().filter_map(|(key, name)| Some((key, named(name)?)));
        [("model", models.default_name())].into_iter().chain(fallbacks).chain(others).collect()
    }

    pub(crate) fn meaning(&self) -> Result<Option<Meaning>> {
        let embedder = named(&self.embedding_model).map(|it| ProviderModel::new(it).embedder());
        Ok(self.origins.blame("embedding_model", embedder.transpose())?.map(Meaning::new))
    }

    pub(crate) fn proxy(&self) -> Result<Option<Proxy>> {
        let Some(url) = &self.public_url else { return Ok(None) };
        let proxy = self.origins.blame("public_url", Proxy::new(url))?;
        let mut hosts = self.allowed_hosts.iter().flatten();
        self.origins
            .blame("allowed_hosts", hosts.try_fold(proxy, |it, host| it.allow(host)))
            .map(Some)
    }

    /// The rule for the API's listener. It is an error if the ingress could have none, too.
    pub(crate) fn access(&self) -> Result<Access> {
        let on = |key, address| self.origins.blame(key, Access::new(address, token().as_deref()));
        if self.restate.is_none() {
            on("ingress", self.ingress())?;
        }
        Ok(on("listen", self.listen())?.behind(self.proxy()?))
    }
}

/// A blank name counts as none.
pub(crate) fn named(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|name| !name.is_empty())
}
