//! `getWeather`: current conditions from Open-Meteo, which needs no key.

use std::{sync::Arc, time::Duration};

use outlast::{Error, Result, Tool, ToolError, http, variable};
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The city, such as "Berlin" or "Paris, Texas".
    city: String,
}

#[derive(Deserialize)]
struct Places {
    /// Left out when nothing matches.
    #[serde(default)]
    results: Vec<Place>,
}

#[derive(Deserialize)]
struct Place {
    name: String,
    latitude: f64,
    longitude: f64,
    admin1: Option<String>,
    country: Option<String>,
    country_code: Option<String>,
}

#[derive(Deserialize)]
struct Forecast {
    current: Conditions,
}

#[derive(Deserialize)]
struct Conditions {
    temperature_2m: f64,
    weather_code: u8,
}

pub(super) fn tool() -> Result<Tool> {
    let base = variable("OPEN_METEO_BASE_URL");
    let geocoding = variable("OPEN_METEO_GEOCODING_URL").or(base.clone());
    let routes = Arc::new((
        Route::new(
            geocoding.as_deref().unwrap_or("https://geocoding-api.open-meteo.com"),
            "search",
        )?,
        Route::new(base.as_deref().unwrap_or("https://api.open-meteo.com"), "forecast")?,
    ));
    let tool = Tool::new(
        "getWeather",
        "The weather in a city right now.",
        move |_, Arguments { city }| {
            let routes = routes.clone();
            async move { weather(&routes.0, &routes.1, &city).await }
        },
    );
    Ok(tool.safe_to_repeat().label("Checking the weather"))
}

async fn weather(search: &Route, forecast: &Route, city: &str) -> Result<String, ToolError> {
    // The search takes a bare name, so a region or country after it is matched here.
    let mut parts = city.split(',').map(str::trim);
    let Places { results } =
        search.get(&[("name", parts.next().unwrap_or("")), ("count", "20")]).await?;
    let regions = Vec::from_iter(parts.filter(|region| !region.is_empty()));
    let Some(place) = results.iter().find(|place| regions.iter().all(|region| place.is_in(region)))
    else {
        let near = Vec::from_iter(
            results.iter().take(5).map(|place| format!(" There is {}.", place.full_name())),
        )
        .concat();
        return Err(ToolError::new(
            "not_found",
            format!("Open-Meteo knows no place called {city:?}.{near}"),
        ));
    };

    let (latitude, longitude) = (place.latitude.to_string(), place.longitude.to_string());
    let query = [
        ("latitude", &*latitude),
        ("longitude", &longitude),
        ("current", "temperature_2m,weather_code"),
    ];
    let Forecast { current } = forecast.get(&query).await?;
    Ok(format!(
        "{}°C, {} in {} (Open-Meteo)",
        current.temperature_2m,
        describe(current.weather_code),
        place.full_name()
    ))
}

impl Place {
    fn is_in(&self, region: &str) -> bool {
        let names = [&self.admin1, &self.country, &self.country_code];
        names.into_iter().flatten().any(|name| name.to_lowercase() == region.to_lowercase())
    }

    fn full_name(&self) -> String {
        let mut names = Vec::from_iter(
            [Some(&*self.name), self.admin1.as_deref(), self.country.as_deref()]
                .into_iter()
                .flatten(),
        );
        names.dedup();
        names.join(", ")
    }
}

struct Route {
    url: Url,
    http: reqwest::Client,
}

impl Route {
    fn new(base: &str, name: &str) -> Result<Self> {
        let base = http::base_url(base)
            .map_err(|error| error.context("OPEN_METEO_BASE_URL or OPEN_METEO_GEOCODING_URL"))?;
        Ok(Self { url: http::route(&base, ["v1", name]), http: http::client(&base)? })
    }

    async fn get<T: DeserializeOwned>(&self, query: &[(&str, &str)]) -> Result<T> {
        let failed = |error: reqwest::Error| {
            Error::from(error.without_url()).context("no answer from Open-Meteo")
        };
        let response = self
            .http
            .get(self.url.clone())
            .query(query)
            .timeout(TIMEOUT)
            .send()
            .await
            .map_err(failed)?;
        match response.status() {
            status if status.is_success() => {
                let body = http::body(response, MAX_REPLY_BYTES).await.map_err(failed)?;
                let body =
                    body.ok_or_else(|| Error::internal("Open-Meteo's reply is over 1 MiB"))?;
                serde_json::from_slice(&body)
                    .map_err(|error| Error::from(error).context("Open-Meteo's reply is unusable"))
            }
            status => Err(Error::new(status.as_u16(), format!("Open-Meteo answered {status}"))),
        }
    }
}

/// The codes of the World Meteorological Organization that Open-Meteo uses.
fn describe(code: u8) -> &'static str {
    match code {
        0 => "clear sky",
        1 => "mainly clear",
        2 => "partly cloudy",
        3 => "overcast",
        45 | 48 => "fog",
        51 | 53 | 55 => "drizzle",
        56 | 57 => "freezing drizzle",
        61 | 63 | 65 => "rain",
        66 | 67 => "freezing rain",
        71 | 73 | 75 | 77 => "snow",
        80..=82 => "rain showers",
        85 | 86 => "snow showers",
        95..=99 => "thunderstorm",
        _ => "conditions not reported",
    }
}
