#include "eval/values/facts.h"

namespace memshift::values {
namespace {

using Texts = std::span<const std::string_view>;

constexpr std::string_view kMonths =
    "January|February|March|April|June|July|August|September|October|November|December";
constexpr std::string_view kCities =
    "Lyon|Osaka|Denver|Krakow|Nairobi|Lima|Perth|Bergen|Austin|Dublin|Quito|Seville|Calgary|Hanoi|"
    "Zagreb|Tucson";

// The first half is for tuning.
constexpr std::string_view kPeople[] = {
    "Ines",   "Tariq",  "Marta",   "Kenji", "Olga",   "Pedro",  "Amara",   "Lukas",  "Sofia",
    "Dmitri", "Chloe",  "Rahul",   "Greta", "Mateo",  "Yuki",   "Omar",    "Freya",  "Victor",
    "Leila",  "Henry",  "Nadia",   "Felix", "Carmen", "Jonas",  "Aisha",   "Bruno",  "Elena",
    "Samir",  "Hannah", "Diego",   "Mei",   "Oscar",  "Zara",   "Anton",   "Bianca", "Kofi",
    "Laura",  "Niko",   "Paula",   "Ravi",  "Selma",  "Thomas", "Ursula",  "Wendy",  "Xavier",
    "Yara",   "Adam",   "Beatriz", "Caleb", "Daria",  "Emil",   "Fatima",  "Gustav", "Hiro",
    "Irene",  "Jamal",  "Katya",   "Liam",  "Mirela", "Noah",   "Ophelia", "Pavel",  "Rosa",
    "Stefan", "Tessa",  "Umar",    "Vera",  "Walter", "Ximena", "Yusuf",   "Zoe",    "Arjun",
    "Brigid", "Cyrus",  "Dalia",   "Ethan", "Farah",  "George", "Helga",   "Ivan"};

constexpr size_t kTuningTopics = 8;
constexpr Topic kTopics[] = {
    {"phone number", "{0}'s phone number is {1}", "What is {0}'s phone number?", {"%##-%##-####"}},
    {"locker number", "{0} has locker {1} at the gym", "What is {0}'s locker number?", {"%###"}},
    {"order id",
     "{0} placed an order with the id {1}",
     "What is the id of {0}'s order?",
     {"^^-%####"}},
    {"birthday", "{0}'s birthday is on {1}", "When is {0}'s birthday?", {"* 1#", kMonths}},
    {"city", "{0} lives in the city of {1}", "In which city does {0} live?", {"*", kCities}},
    {"email address",
     "{0}'s email address is {1}",
     "What is the email address of {0}?",
     {"*%#@example.org", "heron|maple|quartz|fjord|tundra|cobalt|willow|ember"}},
    {"monthly rent",
     "{0} pays a monthly rent of {1} euros",
     "How much rent does {0} pay?",
     {"%#5"}},
    {"dog's name",
     "{0} has a dog named {1}",
     "What is the name of {0}'s dog?",
     {"*", "Pepper|Waffle|Ziggy|Mocha|Rascal|Noodle|Bandit|Clover|Pickle|Comet|Truffle|Gizmo"}},
    {"booking code",
     "{0} booked a hotel under the code {1}",
     "What is {0}'s booking code?",
     {"^%^^%^"}},
    {"licence plate",
     "{0} drives a car with the licence plate {1}",
     "Which licence plate does {0}'s car have?",
     {"^^^-%##"}},
    {"appointment time",
     "{0} has a dental appointment at {1}",
     "At what time is {0}'s appointment?",
     {"1#:*", "05|10|15|20|25|35|40|45|50|55"}},
    {"street address",
     "{0}'s street address is {1} Road",
     "What is {0}'s address?",
     {"%# *", "Alder|Canal|Foundry|Harbour|Juniper|Orchard|Quarry|Station"}},
    {"invoice total",
     "{0}'s last invoice came to a total of {1} dollars",
     "What was the total of {0}'s invoice?",
     {"%##.#%"}},
    {"server address",
     "{0} runs a server at the address {1}",
     "What is the address of {0}'s server?",
     {"10.%#.%.%#"}},
    {"ticket",
     "{0} opened the support ticket {1}",
     "Which support ticket did {0} open?",
     {"*-%###", "INC|REQ|BUG"}},
    {"favourite fruit",
     "{0}'s favourite fruit is the {1}",
     "Which fruit does {0} like best?",
     {"*", "mango|papaya|cherry|apricot|plum|kiwi|guava|lychee|peach|banana|melon|quince"}},
};

// The first half is for tuning.
constexpr OwnFact kOwnFacts[] = {
    {"The user is allergic to {1}",
     "Which food must I never eat?",
     {"*", "cashews|shrimp|sesame|celery|walnuts|mustard"}},
    {"The user works as a {1}",
     "What is my job?",
     {"*", "pharmacist|carpenter|translator|surveyor|midwife|welder"}},
    {"The user drives a {1}", "Which make is my car?", {"*", "Volvo|Mazda|Skoda|Subaru|Fiat|Kia"}},
    {"The user's wireless password is {1}",
     "What do I type to get on the wifi?",
     {"*%##", "otter|lantern|pebble|violet"}},
    {"The user was born in {1}", "What is my year of birth?", {"19%#"}},
    {"The user plays the {1} in an orchestra",
     "Which musical instrument is mine?",
     {"*", "oboe|viola|trombone|bassoon|harp|clarinet"}},
    {"The user earns {1} euros a year", "How high is my salary?", {"%#,#00"}},
    {"The user's spouse is called {1}",
     "Who am I married to?",
     {"*", "Robin|Morgan|Sasha|Jordan|Casey|Quinn"}},
    {"The user's flight departs from gate {1}", "Where do I board the plane?", {"^%#"}},
    {"The user's physician is Dr. {1}",
     "Who should I see when I get sick?",
     {"*", "Okafor|Lindqvist|Moreau|Tanaka|Novak|Haddad"}},
    {"The user weighs {1} kilograms", "How heavy am I?", {"*.%", "61|68|74|83|92"}},
    {"The user is studying {1} at evening classes",
     "Which language am I learning?",
     {"*", "Korean|Swahili|Finnish|Turkish|Hebrew|Polish"}},
    {"The user's front door opens with the code {1}",
     "Which digits let me into my home?",
     {"%####"}},
    {"The user takes {1} for migraines",
     "Which medicine helps my headaches?",
     {"*", "sumatriptan|naproxen|ibuprofen|propranolol|aspirin"}},
    {"The user grew up in {1}",
     "Where did I spend my childhood?",
     {"*", "Ghent|Tampere|Cusco|Mombasa|Halifax|Graz"}},
    {"The user's daughter is named {1}",
     "What is my child called?",
     {"*", "Juno|Matilda|Esme|Linnea|Poppy|Thea"}},
    {"The user wears size {1} sneakers", "How big are my feet?", {"*", "37|38|39|41|43|44|46"}},
    {"The user keeps their savings at {1}",
     "Which bank holds my money?",
     {"*", "Barclays|Santander|Nordea|Rabobank|Citibank"}},
    {"The user supports {1} in football",
     "Which soccer team do I cheer for?",
     {"*", "Arsenal|Benfica|Ajax|Celtic|Napoli|Everton"}},
    {"The user's alarm rings at {1} on weekdays",
     "When do I wake up?",
     {"*", "5:45|6:10|6:25|6:50|7:05|7:20"}},
    {"The user starts each morning with a cup of {1}",
     "What do I drink at breakfast?",
     {"*", "espresso|matcha|rooibos|cocoa|chai"}},
    {"The user reports to {1} at the office",
     "Who is my boss?",
     {"*", "Whitaker|Delgado|Nakamura|Petrov|Lindgren"}},
    {"The user still owes {1} euros on the mortgage", "How large is my debt?", {"%#,#50"}},
    {"The user will spend the summer holidays in {1}",
     "Where is my next vacation?",
     {"*", "Madeira|Corsica|Iceland|Crete|Bali|Sardinia"}},
};

constexpr std::string_view kAsides[] = {"This came up while planning the weekend.",
                                        "It was mentioned twice, so it seems to matter.",
                                        "The rest of the talk was about the rainy weather.",
                                        "They asked for a reminder in about 3 weeks.",
                                        "The conversation then moved on to an old film.",
                                        "It should be kept private, and not be passed on.",
                                        "The message was sent from a crowded train.",
                                        "There was no time to go into more detail.",
                                        "A longer chat about gardening followed.",
                                        "The call lasted some 20 minutes in all.",
                                        "Nothing else needs doing about it for now.",
                                        "It had been written on the back of an envelope.",
                                        "They sounded tired, but in good spirits.",
                                        "Someone had asked about it over lunch.",
                                        "The subject came up by chance, during a walk.",
                                        "It took a while to find among the papers."};

constexpr size_t kTuningFormats = 3;
constexpr std::string_view kFormats[] = {
    "- {fact}.\n",
    "On {date} we learned this. {fact}. {aside} {more}\n",
    "{{\"id\": {id}, \"created\": \"{date}\", \"memory\": \"{fact}. {aside}\"}}\n",
    "Date: {date}\nContent: {fact}.\nContext: {aside}\n",
    "[{date}] {aside} {fact}. {more}\n",
};

constexpr Topic kSpanishTopics[] = {
    {"teléfono", "El teléfono de {0} es el {1}", "¿Cuál es el teléfono de {0}?", {"6##-###-###"}},
    {"pedido", "{0} hizo el pedido {1}", "¿Qué pedido hizo {0}?", {"^^-%####"}},
    {"ciudad", "{0} vive en la ciudad de {1}", "¿En qué ciudad vive {0}?", {"*", kCities}},
    {"habitación", "{0} duerme en la habitación {1}", "¿Cuál es la habitación de {0}?", {"%##"}},
};
constexpr std::string_view kSpanishAsides[] = {
    "Lo comentó durante la comida.", "Después hablamos del tiempo.", "No hace falta nada más.",
    "Pidió que no se olvidara.", "Fue una charla muy breve."};

constexpr Topic kGermanTopics[] = {
    {"Telefonnummer",
     "Die Telefonnummer von {0} ist {1}",
     "Wie lautet die Telefonnummer von {0}?",
     {"0%#-%#####"}},
    {"Kundennummer", "{0} hat die Kundennummer {1}", "Welche Kundennummer hat {0}?", {"^-%####"}},
    {"Stadt", "{0} wohnt in der Stadt {1}", "In welcher Stadt wohnt {0}?", {"*", kCities}},
    {"Zimmer", "{0} arbeitet in Zimmer {1}", "In welchem Zimmer arbeitet {0}?", {"%##"}},
};
constexpr std::string_view kGermanAsides[] = {
    "Das kam beim Mittagessen zur Sprache.", "Danach ging es um das Wetter.",
    "Mehr ist dazu nicht nötig.", "Es soll nicht vergessen werden.", "Das Gespräch war kurz."};

constexpr Language English(std::span<const Topic> topics) {
  return {"Answer the question from the notes, in a few words.", "Notes:", "Question:", topics,
          kAsides};
}

}  // namespace

const Material& TuningMaterial() {
  static constexpr Material kMaterial{Texts(kPeople).first(std::size(kPeople) / 2),
                                      English(std::span(kTopics).first(kTuningTopics)),
                                      std::span(kOwnFacts).first(std::size(kOwnFacts) / 2),
                                      Texts(kFormats).first(kTuningFormats)};
  return kMaterial;
}

const Material& HeldOutMaterial() {
  static constexpr Material kMaterial{Texts(kPeople).last(std::size(kPeople) / 2), English(kTopics),
                                      std::span(kOwnFacts).last(std::size(kOwnFacts) / 2),
                                      kFormats};
  return kMaterial;
}

const Language& Spanish() {
  static constexpr Language kLanguage{"Responde a la pregunta con las notas, en pocas palabras.",
                                      "Notas:", "Pregunta:", kSpanishTopics, kSpanishAsides};
  return kLanguage;
}

const Language& German() {
  static constexpr Language kLanguage{"Beantworte die Frage anhand der Notizen, in wenigen Worten.",
                                      "Notizen:", "Frage:", kGermanTopics, kGermanAsides};
  return kLanguage;
}

}  // namespace memshift::values
